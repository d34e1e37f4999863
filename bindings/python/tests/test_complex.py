"""Complex products on every kind of array, and PyTorch's lazy conjugates and gradients."""

import numpy as np
import pytest
from libraries import Foreign

from ferrogemm import explain, matmul


def put(library, values, dtype="complex64"):
    """The library's array of complex values, made from its arrays of their parts."""
    real, imaginary = (
        library.put(x, "float32" if dtype == "complex64" else "float64") for x in (values.real, values.imag)
    )
    if isinstance(real, Foreign):
        return Foreign(real.inner + 1j * imaginary.inner)
    return real + 1j * imaginary


def get(library, array):
    parts = (
        (Foreign(array.inner.real), Foreign(array.inner.imag))
        if isinstance(array, Foreign)
        else (array.real, array.imag)
    )
    return library.get(parts[0]) + 1j * library.get(parts[1])


def integers(random, *shapes):
    return [random.integers(-3, 4, shape) + 1j * random.integers(-3, 4, shape) for shape in shapes]


@pytest.mark.parametrize("dtype", ["complex64", "complex128"])
@pytest.mark.parametrize("shapes", [((2, 5, 7), (7, 3)), ((7,), (2, 7, 3)), ((5, 0), (0, 3))], ids=str)
def test_a_product_is_exact_on_integers(library, random, shapes, dtype):
    a, b = integers(random, *shapes)
    got = matmul(put(library, a, dtype), put(library, b, dtype), alpha=2 - 1j)
    assert library.dtype(got) == dtype
    assert get(library, got).tolist() == ((2 - 1j) * (a @ b)).tolist()


def test_the_output_may_be_an_input_and_have_a_complex_beta(library, random):
    (a,) = integers(random, (6, 6))
    z = put(library, a, "complex128")
    matmul(z, z, out=z, beta=np.complex64(1j))
    assert get(library, z).tolist() == (a @ a + 1j * a).tolist()
    assert "repack" in explain(z, z)


def test_what_does_not_fit_is_named():
    z, x = np.ones((2, 2), np.complex64), np.ones((2, 2))
    with pytest.raises(TypeError, match="convert `a` and `b` to complex128"):
        matmul(z, x)
    with pytest.raises(TypeError, match="convert `a` to complex64"):
        matmul(x.astype(np.float32), z)
    with pytest.raises(TypeError, match="`out` holds float64"):
        matmul(z, z, out=x)
    with pytest.raises(TypeError, match="complex"):
        matmul(x, x, alpha=np.complex64(1j))
    for option in {"bias": z}, {"activation": "relu"}, {"residual": z}:
        with pytest.raises(ValueError, match="takes only"):
            matmul(z, z, **option)


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize("alpha", [0.5, 2 - 1j])
def test_lazy_conjugates_and_gradients(device, alpha, compiled):
    torch = pytest.importorskip("torch")
    a, b, grad = (torch.randn(x, dtype=torch.complex128, device=device) for x in [(2, 7, 5), (7, 3), (2, 5, 3)])
    leaves = a.requires_grad_(), b.requires_grad_()

    def ours(a, b):
        return matmul(a.mH, b, alpha=alpha) + matmul(a.mT, b.conj())

    torch.compiler.reset()
    got = (torch.compile(ours, backend="aot_eager") if compiled else ours)(a, b)
    want = alpha * a.mH @ b + a.mT @ b.conj()
    torch.testing.assert_close(*((x, torch.autograd.grad(x, leaves, grad.conj())) for x in (got, want)))


def test_a_conjugated_view_is_neither_written_nor_read_as_memory(device):
    torch = pytest.importorskip("torch")
    z = torch.ones(2, 2, dtype=torch.complex64, device=device)
    with pytest.raises(ValueError, match="conjugated"):
        matmul(z, z, out=z.clone().conj())
    with pytest.raises(TypeError, match="only PyTorch"):
        matmul(np.ones((2, 2), np.complex64), z.cpu().conj())
