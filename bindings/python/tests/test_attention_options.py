"""Windows, lengths, pages, soft caps, sinks and packed sequences, on every kind of array."""

import numpy as np
import pytest
from libraries import assert_within, rounded
from test_attention import tolerance

from ferrogemm import attention, attention_varlen

BOUND = 8 * tolerance("float32")


def definition(q, k, v, before=None, after=None, softcap=None, sinks=None):
    """The result and the log-sum-exp of one sequence, `[heads, tokens, size]`, whose last query is at its last key."""
    k, v = (x.repeat(len(q) // len(x), 0) for x in (k, v))
    scores = q @ k.swapaxes(1, 2) / np.sqrt(q.shape[-1])
    powers = np.exp(softcap * np.tanh(scores / softcap) if softcap else scores)
    ahead = np.arange(k.shape[1]) - np.arange(k.shape[1] - q.shape[1], k.shape[1])[:, None]
    powers *= (ahead >= (-np.inf if before is None else -before)) & (ahead <= (np.inf if after is None else after))
    total = powers.sum(-1) + (0 if sinks is None else np.exp(sinks)[:, None])
    with np.errstate(divide="ignore"):
        return powers @ v / np.maximum(total, 1e-300)[..., None], np.log(total)


def normal(random, *shapes):
    return [rounded(random.normal(size=shape), "float32") for shape in shapes]


def assert_results(library, got, want):
    assert_within(library.get(got[0]), want[0], BOUND)
    assert_within(np.exp(library.get(got[1])), np.exp(want[1]), BOUND * np.exp(want[1]))


@pytest.mark.parametrize("batch", [(), (2,), (2, 1)], ids=str)
@pytest.mark.parametrize(("window", "is_causal"), [((2, 1), False), ((None, 0), False), ((3, -1), True)], ids=str)
def test_windows_caps_and_sinks(library, random, batch, window, is_causal):
    q, k, v, sinks = normal(random, (*batch, 4, 5, 8), (2, 9, 8), (2, 9, 3), (4,))
    options = {"window": window, "softcap": 1.5, "sinks": library.put(sinks), "enable_gqa": True, "return_lse": True}
    got = attention(*map(library.put, (q, k, v)), is_causal=is_causal, **options)
    parts = [definition(x, k, v, window[0], 0 if is_causal else window[1], 1.5, sinks) for x in q.reshape(-1, 4, 5, 8)]
    assert_results(library, got, [np.stack(x).reshape(*batch, *x[0].shape) for x in zip(*parts, strict=True)])


def test_lengths_and_pages(library, random):
    q, k, v = normal(random, (3, 2, 2, 8), (4, 2, 3, 8), (4, 2, 3, 8))
    table, lengths = np.array([[2, 0], [3, -1], [-1, -1]]), [5, 1, 0]
    counts = {"pages": library.put(table, "int32"), "key_lengths": library.put(lengths, "int32")}
    got = attention(*map(library.put, (q, k, v)), is_causal=True, return_lse=True, **counts)
    parts = [
        definition(x, *(np.concatenate(cache[own], 1)[:, :length] for cache in (k, v)), after=0)
        for x, own, length in zip(q, table, lengths, strict=True)
    ]
    assert_results(library, got, [np.stack(x) for x in zip(*parts, strict=True)])


def test_packed_sequences(library, random):
    q, k, v = normal(random, (9, 4, 8), (11, 2, 8), (11, 2, 5))
    of_q, of_k = [0, 3, 3, 6, 8], [0, 5, 7, 7, 11]
    starts = library.put(of_q, "int32"), library.put(of_k, "int32")
    got = attention_varlen(*map(library.put, (q, k, v)), *starts, is_causal=True, return_lse=True)
    spans = zip(np.split(q, of_q[1:]), np.split(k, of_k[1:]), np.split(v, of_k[1:]), strict=True)
    out, lse = zip(*(definition(*(x.swapaxes(0, 1) for x in span), after=0) for span in spans), strict=True)
    assert_results(library, got, [np.concatenate(out, 1).swapaxes(0, 1), np.concatenate(lse, 1)])


@pytest.mark.parametrize("starts", [[0, -1, 4], [0, 3, 2], [1, 2, 4], [0, 2, 5], [0, 2, 2**32 + 4]], ids=str)
def test_bad_starts_are_reported(starts):
    x = np.ones((4, 1, 8), np.float32)
    for arguments in (starts, [0, 2, 4]), ([0, 2, 4], starts):
        with pytest.raises(RuntimeError, match="size"):
            attention_varlen(x, x, x, *arguments)
    assert (attention_varlen(x, x, x, [0, 4], [0, 4]) == 1).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"window": 3}, "`window`"),
        ({"window": (-2, 0)}, "`window`"),
        ({"softcap": -1.0}, "`softcap`"),
        ({"softcap": np.nan}, "`softcap`"),
        ({"sinks": np.ones(3, np.float32)}, "one for each head"),
        ({"key_lengths": [1, 1]}, "four axes"),
    ],
    ids=str,
)
def test_what_does_not_fit_is_named(options, message):
    x = np.ones((2, 4, 8), np.float32)
    with pytest.raises(ValueError, match=message):
        attention(x, x, x, **options)
