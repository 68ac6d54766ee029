"""A line of the table, and how its samples are taken."""

import math
import statistics
import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass

Sampler = Callable[[], Awaitable[float]]
HEADING = "| Work | Measured | Baseline | Ratio | Target |\n|---|---|---|---|---|"
_UNITS = {"ms": (1e-3, 2), "/s": (1, 0), "MiB": (2**20, 1), "% of a core": (1e-2, 2)}


@dataclass(frozen=True)
class Figure:
    work: str
    measured: float
    baseline: float
    against: str
    unit: str
    at_most: float | None = None
    at_least: float | None = None

    def __str__(self) -> str:
        ratio, target = self.measured / self.baseline, ""
        if self.at_most:
            target = f"≤ {self.at_most:.2g}: {'met' if ratio <= self.at_most else '**missed**'}"
        if self.at_least:
            target = f"≥ {self.at_least:.2g}: {'met' if ratio >= self.at_least else '**missed**'}"
        baseline = f"{self._shown(self.baseline)}, {self.against}"
        return f"| {self.work} | {self._shown(self.measured)} | {baseline} | {ratio:.2f} | {target} |"

    def _shown(self, value: float) -> str:
        size, decimals = _UNITS[self.unit]
        return f"{value / size:,.{decimals}f}{' ' if self.unit[0].isalpha() else ''}{self.unit}"


def timed(work: Callable[[], Awaitable[object]]) -> Sampler:
    async def seconds() -> float:
        began = time.perf_counter()
        await work()
        return time.perf_counter() - began

    return seconds


async def interleaved(rounds: int, *samplers: Sampler) -> list[list[float]]:
    """They take turns, so that a noisy spell falls on all alike. Several rounds get one more, to warm up."""
    taken = [[await sample() for sample in samplers] for _ in range(rounds + (rounds > 1))]
    return [list(samples) for samples in zip(*taken[-rounds:], strict=True)]


async def medians(rounds: int, *samplers: Sampler) -> list[float]:
    return [statistics.median(samples) for samples in await interleaved(rounds, *samplers)]


def p99(samples: Sequence[float]) -> float:
    return sorted(samples)[math.ceil(0.99 * len(samples)) - 1]
