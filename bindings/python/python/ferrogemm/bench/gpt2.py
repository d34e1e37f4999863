"""A forward and backward pass of `transformers`' GPT-2 in bfloat16, with its layers switched over and as it comes."""

from __future__ import annotations

import copy
import statistics
import sys
from typing import Any

import torch
import transformers

from ..torch import switch_layers
from ._report import Row, parser, report

_BATCH, _TOKENS, _TURNS, _STEPS = 8, 1024, 5, 3

# Both models round at the same places, so neither should be much further from float32 than the other.
_MOST_ERROR_RATIO = 1.5


def _step(model: Any, tokens: torch.Tensor) -> Any:
    model.zero_grad()
    output = model(tokens, labels=tokens, use_cache=False)
    output.loss.backward()
    return output.logits.detach()


def _results(model: Any, tokens: torch.Tensor) -> list[torch.Tensor]:
    """The logits and every gradient, with no dropout."""
    logits = _step(model.eval(), tokens)
    return [logits, *(parameter.grad for parameter in model.parameters())]


def error_ratio(switched: Any, stock: Any, tokens: torch.Tensor) -> float:
    """The switched model's error against float32 over the stock one's, at worst over the logits and the gradients."""
    exact = _results(copy.deepcopy(stock).float(), tokens)
    results = zip(_results(switched, tokens), _results(stock, tokens), exact, strict=True)
    return float(torch.stack([(ours - true).norm() / (theirs - true).norm() for ours, theirs, true in results]).max())


def _seconds(model: Any, tokens: torch.Tensor) -> float:
    start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    _step(model, tokens)
    start.record()
    for _ in range(_STEPS):
        _step(model, tokens)
    end.record()
    end.synchronize()
    return float(start.elapsed_time(end)) / 1e3 / _STEPS


def _measure(vocabulary: int) -> Row:
    torch.manual_seed(0)
    with torch.device("cuda"):
        stock: Any = transformers.GPT2LMHeadModel(transformers.GPT2Config(vocab_size=vocabulary))
        tokens = torch.randint(vocabulary, (_BATCH, _TOKENS))
    switched = copy.deepcopy(stock.bfloat16())
    count = switch_layers(switched)
    ratio = error_ratio(switched, stock, tokens)
    print(f"{count} layers switched; the error against float32 is at most {ratio:.2f} of stock's", file=sys.stderr)
    times = [(_seconds(switched.train(), tokens), _seconds(stock.train(), tokens)) for _ in range(_TURNS)]
    seconds, peer_seconds = map(statistics.median, zip(*times, strict=True))
    name = f"GPT-2, {_BATCH}×{_TOKENS} tokens, vocabulary {vocabulary}"
    return Row(name, seconds, peer_seconds, ratio <= _MOST_ERROR_RATIO)


def main() -> None:
    options = parser(__doc__).parse_args()
    rows = [_measure(50257), _measure(50304)]
    report(torch.cuda.get_device_name(), f"PyTorch {torch.__version__}", rows, options.json)


if __name__ == "__main__":
    main()
