"""The public functions. Each sends tensors through PyTorch's machinery, and other arrays straight to the library."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, Literal, TypeVar

import numpy as np

from ._attention import Inputs, Settings, attend, attend_packed
from ._libraries import as_int32, begin, has_method
from ._matmul import Extras, multiply
from ._quantize import Block, block_sides, convert, quantized_dtype
from ._weights import Weights

Activation = Literal["identity", "relu", "gelu", "gelu_tanh", "silu"]
Precision = Literal["full", "split", "tf32", "fast_accumulation"]
Window = tuple[int | None, int | None]
Array = TypeVar("Array")

# Once `ferrogemm.torch` is imported, these lead from a plain tensor's type to its functions. A call then spends no time
# on finding out whose arrays it has.
PLAIN_PRODUCT: dict[type, Callable[..., Any]] = {}
PLAIN_ATTENTION: dict[type, Callable[..., Any]] = {}


def matmul(
    a: Array,
    b: Any,
    *,
    out: Array | None = None,
    alpha: complex = 1.0,
    beta: complex = 0.0,
    bias: Any = None,
    activation: Activation | None = None,
    precision: Precision | None = None,
    gate: Any = None,
    residual: Any = None,
    groups: Any = None,
    scale_a: Any = None,
    scale_b: Any = None,
    scale_gate: Any = None,
) -> Array:
    """Returns `activation(alpha * a @ b + beta * out + bias) + residual`, as the same kind of array as `a`.

    Shapes follow `numpy.matmul`, with up to 8 axes and any strides. Arrays on a GPU are used where they lie, in the
    order of their library's current stream. Those on the host are uploaded. Tensors take part in autograd, autocast
    and `torch.compile`. For a tensor subclass, layout, mode or transform, PyTorch's own operators do the work.

    Args:
        a, b: Two arrays of one float or complex type, of any two fp8 types, or of int8. Beside a float16 or
            bfloat16 `a`, `b` and the gate may be `weights.T`, of `Weights`.
        out: Receives the result. Beside 16-bit operands it may hold float32, and beside 8-bit ones float16, bfloat16
            or float32. Without it, fp8 gives float32, and int8 gives int32 unless an option below needs float32.
        alpha: Scales the product. A complex product takes only this, `beta`, `out` and `precision`.
        beta: Scales what `out` held. If it is zero, `out` is not read.
        bias: Broadcasts to the result. It may hold the same float types as `out`.
        activation: "gelu" is the erf form.
        precision: Permits a faster and less exact method: "split" or "tf32" for float32, "fast_accumulation" for fp8.
        gate: Shaped as `b`. The result is `activation(alpha * a @ gate) * (alpha * a @ b + ...) + residual`.
        residual: Broadcasts to the result, and takes the types of the bias.
        groups: The number of rows of `a`, `[m, k]`, for each matrix of `b`, `[groups, k, n]`, in int32 or int64. Rows
            after the last group are zeros in a new result, and stay as they are in `out`. If `b` is one matrix, the
            groups cut k instead, as in `torch._grouped_mm`, and the result is `[groups, m, n]`.
        scale_a, scale_b, scale_gate: float32 factors of 8-bit operands, such as `quantize` gives.

    Raises:
        TypeError: An array holds a type that it may not.
        ValueError: Shapes, devices or options do not fit.
        RuntimeError: There is no GPU, or it has failed.

    >>> import numpy as np
    >>> matmul(np.eye(2), np.array([[1.0, -2.0], [3.0, 4.0]]), activation="relu").tolist()
    [[1.0, 0.0], [3.0, 4.0]]
    """
    if beta and out is None:
        raise ValueError(f"`beta` is {beta}, but there is no `out` for it to scale")
    if type(alpha) is not float or type(beta) is not float:
        # NumPy's complex numbers would pass for real ones, and lose a part.
        alpha, beta = (complex(x) if isinstance(x, np.complexfloating) else x for x in (alpha, beta))
    options = (
        alpha,
        beta,
        "identity" if activation is None else activation,
        "full" if precision is None else precision,
    )
    result: Array
    if type(b) is Weights:
        extras = Extras(gate, residual, groups, scale_a, scale_b, scale_gate)
        if are_tensors(a, bias, out, residual, groups):
            import ferrogemm.torch._weights as quantized

            result = quantized.matmul(a, b, bias, out, options, extras)  # type: ignore[arg-type]
        else:
            result = multiply(begin(a, bias, out, residual, groups), a, b, bias, out, options, extras)
    elif not (gate is residual is groups is scale_a is scale_b is scale_gate is None):
        extras = Extras(gate, residual, groups, scale_a, scale_b, scale_gate)
        if are_tensors(a, b, bias, out, *extras):
            import ferrogemm.torch._fused as fused

            result = fused.matmul(a, b, bias, out, options, extras)  # type: ignore[arg-type, assignment]
        else:
            result = multiply(begin(a, b, bias, out, *extras), a, b, bias, out, options, extras)
    elif (
        type(a) in PLAIN_PRODUCT
        and type(b) in PLAIN_PRODUCT
        and (bias is None or type(bias) in PLAIN_PRODUCT)
        and (out is None or type(out) in PLAIN_PRODUCT)
    ):
        result = PLAIN_PRODUCT[type(a)](a, b, bias, out, options)
    elif are_tensors(a, b, bias, out) and b is not None:
        import ferrogemm.torch._matmul as tensors

        result = tensors.matmul(a, b, bias, out, options)  # type: ignore[arg-type, assignment]
    else:
        result = multiply(begin(a, b, bias, out), a, b, bias, out, options)
    return result


def explain(
    a: Any,
    b: Any,
    *,
    out: Any = None,
    alpha: complex = 1.0,
    beta: complex = 0.0,
    bias: Any = None,
    activation: Activation | None = None,
    precision: Precision | None = None,
    **extras: Any,
) -> str:
    """Says, for people to read, which kernels `matmul` would choose for the same arguments, and why."""
    options, others = (alpha, beta, activation or "identity", precision or "full"), Extras(**extras)
    call = begin(a, *(array for array in (b, bias, out, *others) if type(array) is not Weights))
    reasons: str = multiply(call, a, b, bias, out, options, others, explains=True)
    return reasons


def quantize(x: Array, dtype: Any = "float8_e4m3fn", *, block: Block | None = None) -> tuple[Array, Array]:
    """Returns 8-bit values and float32 scales, whose product is close to `x`. They have no gradients.

    Args:
        x: An array of floats.
        dtype: "float8_e4m3fn", "float8_e5m2" or "int8", or that type of NumPy or PyTorch.
        block: How many rows and how many columns of a matrix share a scale: each 1, 128, or None for all. So
            `(1, None)` gives each row a scale. Without a block, one scale serves the whole array.

    >>> import numpy as np
    >>> values, scales = quantize(np.array([[254.0, -10.0], [1.5, 63.5]]), "int8", block=(1, None))
    >>> values.tolist(), scales.tolist()
    ([[127, -5], [3, 127]], [[2.0], [0.5]])
    """
    arguments = x, quantized_dtype(dtype), block_sides(block)
    if not are_tensors(x):
        return convert(*arguments)
    import ferrogemm.torch._quantize as tensors

    return tensors.quantize(*arguments)  # type: ignore[arg-type, return-value]


def attention(
    query: Any,
    key: Any,
    value: Any,
    attn_mask: Any = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
    window: Window | None = None,
    key_lengths: Any = None,
    pages: Any = None,
    softcap: float | None = None,
    sinks: Any = None,
    return_lse: bool = False,
) -> Any:
    """Returns `softmax(scale * query @ key.mT + attn_mask) @ value`, as PyTorch's `scaled_dot_product_attention` does.

    It takes the same kinds of array as `matmul`, in float16, bfloat16 or float32. Tensors get gradients,
    except through `pages`.

    Args:
        query: `[..., heads, L, E]`, with E up to 256. Axes before the last two broadcast, and may be left out.
        key: `[..., key heads, S, E]`.
        value: `[..., value heads, S, Ev]`, with Ev up to 256.
        attn_mask: Broadcasts to `[..., heads, L, S]`. A boolean one is true where a key takes part. One of the query's
            type or of float32 is added to the scores. A query that sees no key gives zeros.
        dropout_p: The chance that a weight is dropped. It applies whenever it is above zero, and draws from the global
            generator of the arrays' library.
        is_causal: Hides the keys after each query. Query `i` stands at key `i`, as in PyTorch. But with `window`,
            `key_lengths` or `pages`, the last query stands at its sequence's last key, as in FlashAttention.
        scale: `1 / sqrt(E)` by default.
        enable_gqa: Lets each head of `key` and `value` serve a run of neighbouring query heads.
        window: How many keys before its own a query sees, and how many after it. None or -1 leaves a side open.
        key_lengths: `[batch]`, how many keys each sequence has.
        pages: `[batch, pages per sequence]`. It makes `key` and `value` a cache, `[pages, heads, page size, E]`.
        softcap: Replaces each scaled score `x` by `softcap * tanh(x / softcap)`, before the mask is added.
        sinks: `[heads]`, a score that takes part in each softmax and has no value.
        return_lse: Also returns the logarithm of each softmax's denominator, `[..., heads, L]` in float32.

    >>> import numpy as np
    >>> zeros, value = np.zeros((2, 1), np.float32), np.array([[1], [3]], np.float32)
    >>> attention(zeros, zeros, value, is_causal=True).tolist()
    [[1.0], [2.0]]
    """
    is_bare = attn_mask is window is key_lengths is pages is softcap is sinks is None and not (dropout_p or return_lse)
    if is_bare and type(query) in PLAIN_ATTENTION and key is not None and value is not None:
        result = PLAIN_ATTENTION[type(query)](query, key, value, is_causal, scale, enable_gqa)
        if result is not None:
            return result
    from_first = is_causal and window is key_lengths is pages is None
    inputs = Inputs(query, key, value, attn_mask, sinks, as_int32(key_lengths), as_int32(pages))
    arguments = inputs, _settings(scale, is_causal, window, softcap, dropout_p), from_first, enable_gqa, return_lse
    if are_tensors(*inputs):
        import ferrogemm.torch._attention as tensors

        results = tensors.attention(*arguments)
    else:
        results = attend(*arguments)
    return results if return_lse else results[0]


def attention_varlen(
    q: Any,
    k: Any,
    v: Any,
    cu_seqlens_q: Any,
    cu_seqlens_k: Any,
    *,
    is_causal: bool = False,
    scale: float | None = None,
    dropout_p: float = 0.0,
    window: Window | None = None,
    pages: Any = None,
    softcap: float | None = None,
    sinks: Any = None,
    return_lse: bool = False,
) -> Any:
    """Attention within each of several sequences, which follow each other in arrays of `[tokens, heads, features]`.

    `k` and `v` may have fewer heads than `q`. A sequence's last query stands at its last key. The log-sum-exp is
    `[heads, tokens]`, and the other options are those of `attention`.

    Args:
        cu_seqlens_q, cu_seqlens_k: Where each sequence starts, from 0, and then where the last ends. Only the device
            reads them. Queries after the last end give zeros.

    >>> import numpy as np
    >>> zeros, v = np.zeros((3, 1, 1), np.float32), np.array([1, 3, 8], np.float32).reshape(3, 1, 1)
    >>> attention_varlen(zeros, zeros, v, [0, 2, 3], [0, 2, 3]).ravel().tolist()
    [2.0, 2.0, 8.0]
    """
    if cu_seqlens_q is None or cu_seqlens_k is None:
        raise TypeError("`cu_seqlens_q` and `cu_seqlens_k` must both be arrays")
    inputs = Inputs(q, k, v, None, sinks, None, as_int32(pages), as_int32(cu_seqlens_q), as_int32(cu_seqlens_k))
    arguments = inputs, _settings(scale, is_causal, window, softcap, dropout_p), return_lse
    if are_tensors(*inputs):
        import ferrogemm.torch._attention as tensors

        results = tensors.attention_packed(*arguments)
    else:
        results = attend_packed(*arguments)
    return results if return_lse else results[0]


def _settings(
    scale: float | None, is_causal: bool, window: Window | None, softcap: float | None, dropout_p: float
) -> Settings:
    if not 0 <= dropout_p <= 1:
        raise ValueError(f"`dropout_p` is {dropout_p}; it must be from 0 to 1")
    if softcap is not None and not 0 <= softcap < math.inf:
        raise ValueError(f"`softcap` is {softcap}; it must be finite and positive, or None")
    before = after = None
    if window is not None:
        if not isinstance(window, (tuple, list)) or len(window) != 2 or any((side or 0) < -1 for side in window):
            raise ValueError(f"`window` is {window}; give the keys before and after a query, each from 0 up or None")
        before, after = (None if side == -1 else side for side in window)
    return Settings(scale, before, 0 if is_causal else after, softcap or None, dropout_p)


def are_tensors(first: object, *others: object) -> bool:
    """Whether all that are given are PyTorch's. This never imports it.

    Beside another library's arrays, a tensor is only memory, so it raises `TypeError` for one that is more than that.
    """
    # `torch.compile` traces this, and would fail on `sys.modules` if anything were imported meanwhile.
    for array in first, *others:
        if has_method(array, "as_subclass"):
            break
    else:
        return False
    import torch

    if isinstance(first, torch.Tensor):
        for other in others:
            if other is not None and not isinstance(other, torch.Tensor):
                break
        else:
            return True
    for array in first, *others:
        if isinstance(array, torch.Tensor):
            from .torch._dispatch import are_plain

            if not are_plain((array,)) or array.is_neg() or array.is_conj():
                raise TypeError(
                    f"only PyTorch can read one of the arrays, a {type(array).__name__} that is not plain strided"
                    " memory; make all of the arrays tensors"
                )
    return False
