"""Charts as axes and marks, and their mapping to the SVG coordinates that the template draws."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from dgbt.reporting.formatting import format_text
from dgbt.utils.arrays import Array

N_COLORS = 6  # the CSS classes c0 to c5

_CHARACTER_WIDTH = 6.4  # the approximate width of a character of a tick label, in SVG units
_MAX_LINE_POINTS = 300
_MAX_MAGNITUDE = 1e300  # a larger value could overflow the arithmetic of an axis
_MAX_TICK_INTERVALS = 5.5


class Mark(NamedTuple):
    """One series of a chart, in data coordinates."""

    kind: Literal["line", "dots", "area"]
    x: ArrayLike
    y: ArrayLike
    css_class: str = "c0"  # a color, "background" for a gray series, or "reference" for a dashed line
    label: str | None = None  # the legend entry, if any


class SeriesStyle(NamedTuple):
    """The last two fields of a `Mark`."""

    css_class: str
    label: str | None = None


class Tick(NamedTuple):
    """A labeled position on an axis, in data coordinates."""

    position: float
    label: str


@dataclass(frozen=True)
class Axis:
    """A linear axis from `start`, at the left or bottom of a chart, to `end`."""

    title: str
    start: float
    end: float
    ticks: Sequence[Tick]

    @classmethod
    def from_values(cls, title: str, *series: ArrayLike, integer_ticks: bool = False) -> Self:
        """Create an axis with round ticks that spans the finite values of every array or number in `series`."""
        values = np.concatenate([np.ravel(array).astype(float) for array in series])
        values = values[np.abs(values) < _MAX_MAGNITUDE]
        low, high = (float(values.min()), float(values.max())) if len(values) else (0.0, 1.0)
        is_constant = high - low <= max(1e-12 * abs(high), 1 / _MAX_MAGNITUDE)
        if is_constant:
            low -= abs(low) / 10 or 1
            high += abs(high) / 10 or 1

        step = _choose_tick_step(high - low)
        if integer_ticks:
            step = max(step, 1)
        margin = (high - low) / 40
        start, end = low - margin, high + margin
        positions = [multiple * step for multiple in range(math.ceil(start / step), math.floor(end / step) + 1)]
        return cls(title, start, end, [Tick(position, _format_tick(position, step)) for position in positions])

    @classmethod
    def for_percentages(cls, title: str) -> Self:
        """Create an axis for fractions from 0 to 1, labeled as percentages."""
        return cls(title, -0.02, 1.02, [Tick(fraction, f"{fraction:.0%}") for fraction in (0, 0.25, 0.5, 0.75, 1)])

    @classmethod
    def from_categories(cls, categories: Sequence[object]) -> Self:
        """Create a vertical axis that lists `categories` from the top down, at the positions 0, 1, and so on."""
        ticks = [Tick(index, format_text(category, 22)) for index, category in enumerate(categories)]
        return cls("", len(categories) - 0.5, -0.5, ticks)

    def normalize(self, values: ArrayLike) -> Array:
        """Map `values` to 0 at `start` and 1 at `end`, clipping those outside the axis."""
        clipped = np.asarray(values, float).clip(min(self.start, self.end), max(self.start, self.end))
        return np.asarray((clipped - self.start) / (self.end - self.start))


def _choose_tick_step(span: float) -> float:
    """Return the smallest step of the form 1, 2 or 5 times a power of ten that divides `span` into few intervals."""
    power_of_ten = 10.0 ** math.floor(math.log10(span / 5))
    steps = (power_of_ten * multiplier for multiplier in (1, 2, 5, 10, 20))
    return next(step for step in steps if span / step <= _MAX_TICK_INTERVALS)


def _format_tick(position: float, step: float) -> str:
    if 1e-5 <= step < 1e7 and abs(position) < 1e9:
        n_decimals = max(0, -math.floor(math.log10(step) + 1e-9))
        return f"{position:,.{n_decimals}f}"
    return f"{position:.13g}"


@dataclass(frozen=True)
class Chart:
    """A chart whose `marks` are drawn in order, inside the rectangle `left`, `top`, `right`, `bottom` of its SVG."""

    title: str
    caption: str
    x_axis: Axis
    y_axis: Axis
    marks: Sequence[Mark]

    width: ClassVar[int] = 340
    height: ClassVar[int] = 240
    top: ClassVar[int] = 6
    right: ClassVar[int] = 326
    bottom: ClassVar[int] = 200

    @property
    def left(self) -> int:
        """The left edge of the plot area, which leaves space for the title and the labels of the y axis."""
        max_label_length = max((len(tick.label) for tick in self.y_axis.ticks), default=0)
        title_width = 26 if self.y_axis.title else 10
        return round(title_width + _CHARACTER_WIDTH * max_label_length)

    @property
    def visible_x_ticks(self) -> Sequence[Tick]:
        """Every n-th tick of the x axis, with n just large enough that the labels do not overlap."""
        labels_width = sum(_CHARACTER_WIDTH * (len(tick.label) + 1) for tick in self.x_axis.ticks)
        stride = max(1, math.ceil(labels_width / (self.right - self.left)))
        return self.x_axis.ticks[::stride]

    def project_x(self, values: ArrayLike) -> Array:
        """Return the SVG x coordinates of `values`."""
        offsets = self.x_axis.normalize(values) * (self.right - self.left)
        return np.asarray(self.left + offsets).round(1)

    def project_y(self, values: ArrayLike) -> Array:
        """Return the SVG y coordinates of `values`, which increase downward."""
        offsets = self.y_axis.normalize(values) * (self.bottom - self.top)
        return np.asarray(self.bottom - offsets).round(1)

    def project_mark(self, mark: Mark) -> list[list[float]]:
        """Return the finite [x, y] SVG points of `mark`. A long line is resampled at even distances along it."""
        points = np.column_stack([self.project_x(mark.x), self.project_y(mark.y)])
        points = points[np.isfinite(points).all(axis=1)]
        if mark.kind == "line" and len(points) > _MAX_LINE_POINTS:
            segment_lengths = np.abs(np.diff(points, axis=0)).sum(axis=1)
            distances = np.append(0, np.cumsum(segment_lengths))
            sample_distances = np.linspace(0, distances[-1], _MAX_LINE_POINTS)
            points = points[np.unique(distances[:-1].searchsorted(sample_distances))]
        return list(points.tolist())


def assign_colors(labels: Sequence[object], priorities: Sequence[float]) -> dict[int, SeriesStyle]:
    """Return, by index in `labels`, a color and a legend entry for the N_COLORS series with the highest priorities."""
    indices = np.sort(np.argsort(-np.array(priorities), kind="stable")[:N_COLORS]).tolist()
    return {index: SeriesStyle(f"c{color}", format_text(labels[index], 30)) for color, index in enumerate(indices)}
