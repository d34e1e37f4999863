"""A product of any kind of array."""

from __future__ import annotations

from typing import Any, NamedTuple

from . import _native
from ._libraries import as_int32
from ._libraries.call import Call
from ._operand import Operand, Shape, broadcast_batches, with_advice
from ._weights import Stored, Weights, operand_of

# alpha, beta, the activation and the precision. The factors may be complex if the operands are.
Options = tuple[Any, Any, str, str]


class Extras(NamedTuple):
    """The arrays that most products lack. A product with none of them has None in this one's place."""

    gate: Any = None
    residual: Any = None
    groups: Any = None
    scale_a: Any = None
    scale_b: Any = None
    scale_gate: Any = None


def product_shape(a: Shape, b: Shape, extras: Extras | None = None) -> Shape:
    """NumPy's rule. A vector adds no axis to the result, and groups add one only if they cut k."""
    if extras and extras.groups is not None:
        if len(a) == len(b) == 2 and len(extras.groups.shape) == 1:
            return (*extras.groups.shape, *product_shape(a, b))
        if len(a) != 2 or len(b) != 3 or tuple(extras.groups.shape) != (b[0],):
            raise ValueError(
                f"`a` has the shape {tuple(a)}, `b` {tuple(b)} and `groups` {tuple(extras.groups.shape)}; they must be"
                " [m, k], [groups, k, n] or [k, n], and [groups]"
            )
        return product_shape(a, b)[1:]
    if not a or not b:
        raise ValueError(f"`{'b' if a else 'a'}` is a scalar; give a vector or a matrix")
    if a[-1] != b[-2 if len(b) > 1 else 0]:
        raise ValueError(f"`a` has the shape {tuple(a)} and `b` {tuple(b)}, so their inner sizes differ")
    if len(b) <= 2:
        return (*a[:-1], *b[1:])
    return (*broadcast_batches("`a` and `b`", tuple(a[:-2]), tuple(b[:-2])), *a[-2:-1], b[-1])


def product_dtype(dtype: str, has_bias: bool, alpha: float, activation: str, extras: Extras | None = None) -> str:
    """Floats keep their type, and 8-bit operands give that of their sums."""
    if dtype == "int8":
        has_terms = has_bias or any(array is not None for array in (extras._replace(groups=None) if extras else ()))
        return "float32" if has_terms or alpha != 1 or activation != "identity" else "int32"
    return "float32" if dtype.startswith("float8") else dtype


def multiply(
    call: Call,
    a: Any,
    b: Any,
    bias: Any,
    out: Any,
    options: Options,
    extras: Extras | None = None,
    explains: bool = False,
) -> Any:
    """The product or, if it `explains`, the planner's reasons alone."""
    has_weights = type(b) is Weights
    left, right = call.read("a", a), b if has_weights else call.read("b", b)
    term = None if bias is None else call.read("bias", bias)
    queue: Any = _native.matmul
    if has_weights:
        queue, extras = _with_weights(b, extras or Extras()), extras and extras._replace(gate=None)
    elif left.dtype.startswith("complex"):
        queue = _with_conjugates(call.is_conjugated(a), call.is_conjugated(b))
    if extras:
        arrays = extras._replace(groups=as_int32(extras.groups))._asdict().items()
        extras = Extras(*(None if array is None else call.read(name, array) for name, array in arrays))
    alpha, beta, activation, _ = options
    is_new, groups = out is None, extras and extras.groups
    if is_new:
        dtype = product_dtype(left.dtype, term is not None, alpha, activation, extras)
        out, target = call.new(product_shape(left.shape, right.shape, extras), dtype)
    else:
        target = call.write("out", out, keep=beta != 0 or groups is not None)
        left, term = _apart(call, left, target), term and _apart(call, term, target)
        right = right if has_weights else _apart(call, right, target)
        extras = extras and Extras(*(operand and _apart(call, operand, target) for operand in extras))
    try:
        reasons = queue(call.stream, (left, right, term), extras, target, options, explains)
    except TypeError as error:
        if has_weights or str(error).startswith(("`out`", "`groups`", "`scale_")):
            raise
        others = {"gate": extras.gate, "residual": extras.residual} if extras else {}
        raise with_advice(error, "float64", a=left, b=right, bias=term, **others) from None
    if explains:
        return reasons
    if is_new and groups and len(target.shape) == 2:
        _native.zero_past_groups(call.stream, groups, target)
    call.finish()
    return call.result(out) if is_new else out


def _with_conjugates(of_a: bool, of_b: bool) -> Any:
    """What stands in for `_native.matmul` with complex operands."""

    def queue(
        stream: _native.Stream, inputs: Any, extras: Extras | None, out: Operand, options: Options, explains: bool
    ) -> str | None:
        (a, b, bias), (alpha, beta, activation, precision) = inputs, options
        if bias or activation != "identity" or any(extras or ()):
            raise ValueError("a complex product takes only `out`, `alpha`, `beta` and `precision`")
        factors = [(factor.real, factor.imag) for factor in map(complex, (alpha, beta))]
        return _native.complex_matmul(stream, ((a, of_a), (b, of_b)), factors, out, precision, explains)

    return queue


def _with_weights(b: Weights, extras: Extras) -> Any:
    """What stands in for `_native.matmul`."""
    stored, of_gate = weights_of(b, extras)

    def queue(stream: _native.Stream, inputs: tuple[Any, ...], read: Extras | None, *others: Any) -> str | None:
        terms = (inputs[2], read and read.residual, read and read.groups)
        return stored.native.matmul(stream, (inputs[0], None if of_gate is None else of_gate.native), terms, *others)

    return queue


def weights_of(b: Weights, extras: Extras) -> tuple[Stored, Stored | None]:
    """Those of `b` and of the gate."""
    if not (extras.scale_a is extras.scale_b is extras.scale_gate is None):
        raise ValueError("`Weights` have their own scales, and take no others; use `alpha`")
    return operand_of("b", b), None if extras.gate is None else operand_of("gate", extras.gate)


def _apart(call: Call, operand: Operand, out: Operand) -> Operand:
    """The operand, or a copy of it if writing the output could change it."""
    if not _native.may_overlap(operand, out):
        return operand
    copy = call.temporary(operand.shape, operand.dtype)
    _native.copy(call.stream, operand, copy)
    return copy
