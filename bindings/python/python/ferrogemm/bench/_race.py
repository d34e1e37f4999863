"""Times contenders against each other on the GPU, as `gemm-demo bench` does.

A GPU's clock falls as it warms, so times taken one after the other do not compare. Contenders therefore take turns, in
short bursts of equal length and in changing order, and are compared within each round.
"""

from __future__ import annotations

import itertools
import statistics
from collections.abc import Callable, Iterable, Sequence

import torch

# One call, with its events, can cost the host over 100 µs. Short ones are replayed from graphs, so that does not count.
_GRAPH_BELOW_SECONDS = 250e-6
_BURST_SECONDS = 2e-3
_MOST_CALLS_IN_GRAPH = 20

# Queues one call. Its argument counts the calls.
Contender = Callable[[int], object]


class _Burst:
    """One contender's turn: `repeats` times `calls` calls."""

    def __init__(self, contender: Contender, calls: int) -> None:
        self.contender, self.calls, self.repeats = contender, calls, 1
        self.graph: torch.cuda.CUDAGraph | None = None

    def capture(self) -> None:
        graph = torch.cuda.CUDAGraph()
        graph.capture_begin()
        self.queue()
        graph.capture_end()
        graph.replay()
        self.graph = graph

    def queue(self) -> None:
        for _ in range(self.repeats):
            if self.graph:
                self.graph.replay()
            else:
                for call in range(self.calls):
                    self.contender(call)


def _time_each(bursts: Iterable[_Burst]) -> list[float]:
    """Queues the bursts with no pause between them, and gives the seconds that each took for one call."""
    events, counts = [torch.cuda.current_stream().record_event(torch.cuda.Event(enable_timing=True))], []
    for burst in bursts:
        burst.queue()
        events.append(torch.cuda.current_stream().record_event(torch.cuda.Event(enable_timing=True)))
        counts.append(burst.calls * burst.repeats)
    events[-1].synchronize()
    spans = zip(itertools.pairwise(events), counts, strict=True)
    return [start.elapsed_time(end) / 1e3 / count for (start, end), count in spans]


def roughly(contenders: Sequence[Contender]) -> list[float]:
    """Each contender's seconds, from the better of two calls."""
    times = _time_each(_Burst(contender, 1) for contender in [*contenders, *contenders])
    return list(map(min, times[: len(contenders)], times[len(contenders) :]))


def turn_order(number: int, contenders: int) -> list[int]:
    """Rotates and reverses from round to round, so that each contender follows each of the others."""
    order = [(place + number // 2) % contenders for place in range(contenders)]
    return order[::-1] if number % 2 else order


def paired_medians(rounds: Sequence[Sequence[float]]) -> list[float]:
    """Each contender's median share of its round's pace, times the median pace. A clock step spoils one round."""
    paces = [statistics.geometric_mean(times) for times in rounds]
    shares = [[time / pace for time in times] for times, pace in zip(rounds, paces, strict=True)]
    return [statistics.median(own) * statistics.median(paces) for own in zip(*shares, strict=True)]


def race(
    contenders: Sequence[Contender], cycle: int = 1, rounds: int = 9, always_replayed: bool = False
) -> list[float]:
    """The seconds that one call of each contender takes. Bursts hold whole multiples of `cycle` calls.

    Each must have run before on the current stream, which is not the default one: that cannot be captured.
    """
    rough = roughly(contenders)
    target, replayed = max(_BURST_SECONDS, max(rough) * cycle), min(rough) < _GRAPH_BELOW_SECONDS
    calls = max(_MOST_CALLS_IN_GRAPH // cycle, 1) * cycle if replayed else cycle
    if always_replayed and not replayed:
        replayed, calls = True, max(round(target / (min(rough) * cycle)), 1) * cycle
    bursts = [_Burst(contender, calls) for contender in contenders]
    if replayed:
        for burst in bursts:
            burst.capture()
        rough = _time_each(bursts)
    for burst, seconds in zip(bursts, rough, strict=True):
        burst.repeats = max(round(target / (seconds * calls)), 1)

    # Round 0 is not counted: it warms every contender, and lets the host get ahead of the GPU.
    orders = [turn_order(number, len(bursts)) for number in range(rounds + 1)]
    times = iter(_time_each(bursts[turn] for order in orders for turn in order))
    by_turn = [{turn: next(times) for turn in order} for order in orders]
    return paired_medians([[own[turn] for turn in range(len(bursts))] for own in by_turn[1:]])
