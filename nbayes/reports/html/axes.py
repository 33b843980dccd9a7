"""Chart axes. Positions are percentages, so that a chart can stretch without scaling its text."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from nbayes.registry.promotion_log import PromotionLogEntry

MAX_TICK_INTERVALS = 4  # before the limits are rounded outwards
MIN_HISTORY_SLOTS = 7  # so that a single bar doesn't fill the chart
COUNT_SUFFIXES = ((1e9, "B"), (1e6, "M"), (1e3, "k"))


class Axis(NamedTuple):
    """A linear scale from `low` to `high`, with (value, label) ticks."""

    low: float
    high: float
    ticks: list[tuple[float, str]]

    def to_x(self, value: float) -> float:
        """Return the position of `value`, in percent from the left."""
        return round(100 * (value - self.low) / (self.high - self.low), 2)

    def to_y(self, value: float) -> float:
        """Return the position of `value`, in percent from the top."""
        return round(100 - self.to_x(value), 2)


def make_percent_axis(fractions: Iterable[float]) -> Axis:
    """Return an axis that covers `fractions`, padded so that noise doesn't look like a trend."""
    percents = [100 * fraction for fraction in fractions]
    ticks = _compute_ticks(max(0, min(percents) - 2), min(100, max(percents) + 2))
    return Axis(ticks[0] / 100, ticks[-1] / 100, [(tick / 100, f"{tick}%") for tick in ticks])


def make_count_axis(counts: Iterable[int]) -> Axis:
    """Return an axis that starts at zero and covers `counts`."""
    ticks = _compute_ticks(0, max(1, *counts))
    return Axis(0, ticks[-1], [(tick, _abbreviate_count(tick)) for tick in ticks])


def make_history_axis(entries: Sequence[PromotionLogEntry]) -> Axis:
    """Return an axis of indices into `entries`, labelled by date, or by version if dates would repeat."""
    indices = range(len(entries) - 1, -1, -math.ceil(len(entries) / MIN_HISTORY_SLOTS))
    labels = [f"{entries[index].time.day} {entries[index].time:%b}" for index in indices]
    if len(set(labels)) < len(labels):
        labels = [f"v{entries[index].version}" for index in indices]
    return Axis(-0.5, max(len(entries), MIN_HISTORY_SLOTS) - 0.5, list(zip(indices, labels, strict=True)))


def make_signed_axis(values: Sequence[float]) -> Axis:
    """Return an axis without ticks that covers zero and `values`, for diverging bars."""
    return Axis(min(0, *values), max(0, *values) if any(values) else 1, [])


def _compute_ticks(low: float, high: float) -> list[int]:
    """Return round, evenly spaced integers that cover the range from `low` to `high`."""
    min_step = max(1, (high - low) / MAX_TICK_INTERVALS)
    unit = 10 ** math.floor(math.log10(min_step))
    step = next(step for step in (unit, 2 * unit, unit * 5 // 2, 5 * unit, 10 * unit) if step >= min_step)
    return [step * index for index in range(math.floor(low / step), math.ceil(high / step) + 1)]


def _abbreviate_count(count: int) -> str:
    return next((f"{count / size:g}{suffix}" for size, suffix in COUNT_SUFFIXES if count >= size), str(count))
