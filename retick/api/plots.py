"""Matplotlib figures. Rows are summed up as they are read, so a table of any size can be plotted."""

from __future__ import annotations

import datetime
import io
from collections.abc import Mapping

import numpy as np

from hdb.read.by_sym import sym_counts
from retick.api.arguments import nanoseconds, time_column
from tickcore.errors import DataError, UsageError, import_extra
from tickcore.q.columns import is_null
from tickcore.q.qtypes import DAY_NS, QType, date_name, from_q_date
from tickcore.q.values import Array, Table, Vector, from_name
from tickcore.text.display import printable
from tickquery.source import TableSource

import_extra("matplotlib", "notebook")

from matplotlib.axes import Axes  # noqa: E402
from matplotlib.figure import Figure  # noqa: E402
from matplotlib.ticker import EngFormatter  # noqa: E402

_DAY_S = 86_400
_BIN_SIZES_S = (1, 5, 15, 60, 300)
_MAX_BINS = 600
_LABEL_BYTES = 40
_BLUE, _RED, _GREY = "#3b6ea8", "#d9534f", "#8a94a0"


class Plot(Figure):
    """Shows itself in Jupyter without pyplot."""

    def _repr_png_(self) -> bytes:
        picture = io.BytesIO()
        self.savefig(picture, format="png")
        return picture.getvalue()


def _plain(text: str | bytes) -> str:
    """Matplotlib would take text between dollar signs for a formula."""
    return printable(text).replace("$", r"\$")


def _styled(axes: Axes, title: str = "", label: str = "") -> Axes:
    axes.spines[["top", "right"]].set_visible(False)
    axes.set_axisbelow(True)
    axes.set_title(_plain(title), loc="left", fontsize=11, fontweight="bold")
    axes.set_ylabel(_plain(label))
    if label:
        axes.grid(axis="y", color="#e6e9ed")
    return axes


def _figure(height: float = 3.0) -> Plot:
    return Plot(figsize=(9, height), dpi=100, layout="constrained")


def _title(source: TableSource, date: int | None, subject: str) -> str:
    return f"{source.schema.name}{'' if date is None else ', ' + date_name(from_q_date(date))}: {subject}"


def plot_rows(sources: Mapping[str, TableSource]) -> Figure:
    dated = {name: source for name, source in sorted(sources.items()) if source.dates}
    dates = sorted({date for source in dated.values() for date in source.dates or ()})
    if not dates:
        raise UsageError("no table here is partitioned by date")
    figure = _figure()
    axes = _styled(figure.add_subplot(), "Rows by date and table", "rows")
    edges, below = np.arange(len(dates))[:, None] + [-0.4, 0.4], np.zeros(len(dates))
    for name, source in dated.items():
        above = below + [source.row_count(date) for date in dates]
        # One outline for each table, with a gap after each date: thousands of separate bars draw slowly.
        tops, bottoms = (
            np.column_stack([each, np.zeros(len(dates))]).ravel()[:-1] for each in (above, below)
        )
        axes.stairs(tops, edges.ravel(), baseline=bottoms, fill=True, label=_plain(name))
        below = above
    ticks = range(0, len(dates), -(-len(dates) // 8))
    axes.set_xticks(ticks, [date_name(from_q_date(dates[tick])) for tick in ticks])
    axes.yaxis.set_major_formatter(EngFormatter(sep=""))
    figure.legend(loc="outside right upper", frameon=False)
    return figure


def _seconds(piece: Table, column: str) -> tuple[Array, Array]:
    """Each row's second of the day, and whether it has one."""
    times, is_finite = nanoseconds(piece[column])
    return times % DAY_NS // 10**9, is_finite


def _bins(counts: Array, source: TableSource) -> tuple[Array, int]:
    """Edges in seconds that span the rows counted by the second, and the bins' size."""
    if not len(used := np.flatnonzero(counts)):
        raise DataError(f"{source.schema.name} has no such rows to plot")
    size_s = next(size for size in _BIN_SIZES_S if (used[-1] - used[0]) // size < _MAX_BINS)
    return np.arange(used[0] // size_s, used[-1] // size_s + 2) * size_s, size_s


def _binned(reduce: np.ufunc, by_second: Array, edges: Array) -> Array:
    binned: Array = reduce.reduceat(by_second[: edges[-1]], edges[:-1])
    return binned


def _clock_axis(axes: Axes, edges: Array) -> None:
    span_s = edges[-1] - edges[0]
    step_s = next(step for step in (1, 5, 15, 60, 300, 900, 1800, 3600, 10800) if span_s <= 9 * step)
    ticks = np.arange(-(-edges[0] // step_s) * step_s, edges[-1] + 1, step_s).tolist()
    labels = [
        f"{tick // 3600:02}:{tick // 60 % 60:02}" + f":{tick % 60:02}" * (step_s < 60) for tick in ticks
    ]
    axes.set_xticks(ticks, labels)
    axes.set_xlim(edges[0], edges[-1])
    axes.yaxis.set_major_formatter(EngFormatter(sep=""))


def _bin_name(size_s: int) -> str:
    return {1: "second", 60: "minute", 300: "5 minutes"}.get(size_s, f"{size_s} seconds")


def plot_day(source: TableSource, date: int | None, syms: set[bytes] | None) -> Figure:
    column, counts = time_column(source.schema), np.zeros(_DAY_S, np.int64)
    for piece in source.scan(date, [column], syms):
        seconds, has_time = _seconds(piece, column)
        counts += np.bincount(seconds[has_time], minlength=_DAY_S)
    edges, size_s = _bins(counts, source)
    rows = _binned(np.add, counts, edges)
    figure = _figure()
    axes = _styled(
        figure.add_subplot(), _title(source, date, "rows through the day"), f"rows per {_bin_name(size_s)}"
    )
    axes.stairs(rows, edges, fill=True, color=_BLUE)
    gaps = edges[np.flatnonzero(np.diff(rows == 0, prepend=False))].reshape(-1, 2).tolist()
    for start, stop in gaps:
        axes.axvspan(start, stop, color=_RED, alpha=0.3, linewidth=0)
    if gaps:
        longest = datetime.timedelta(seconds=max(stop - start for start, stop in gaps))
        axes.set_title(
            f"{len(gaps)} gap{'s' * (len(gaps) > 1)}, longest {longest}", loc="right", fontsize=10, color=_RED
        )
    _clock_axis(axes, edges)
    return figure


def plot_syms(source: TableSource, date: int | None, top: int) -> Figure:
    if not source.schema.has_syms:
        raise UsageError(f"{source.schema.name} has no sym column")
    counts = sym_counts(source, date)
    heaviest = counts.most_common(top)
    figure = _figure(0.9 + 0.22 * len(heaviest))
    axes = _styled(
        figure.add_subplot(), _title(source, date, f"the heaviest {len(heaviest)} of {len(counts):,} syms")
    )
    bars = axes.barh(range(len(heaviest)), [count for _, count in heaviest], color=_BLUE)
    axes.bar_label(bars, [f"{count / counts.total():.1%}" for _, count in heaviest], padding=3, fontsize=9)
    axes.set_yticks(range(len(heaviest)), [_plain(name[:_LABEL_BYTES]) for name, _ in heaviest])
    axes.invert_yaxis()
    axes.margins(x=0.08, y=0.01)
    axes.set_xlabel("rows")
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    return figure


def _numbers(piece: Table, name: str) -> Array:
    column = piece[name]
    if not (isinstance(column, Vector) and QType.SHORT <= column.qtype <= QType.FLOAT):
        raise UsageError(f"{name} does not hold numbers")
    return np.where(is_null(column) | (np.abs(column.data) == column.qtype.infinity), np.nan, column.data)


def plot_price(source: TableSource, date: int | None, sym: str, price: str, volume: str) -> Figure:
    column = time_column(source.schema)
    counts, sums, volumes = np.zeros((3, _DAY_S))
    lows, highs = np.full((2, _DAY_S), np.nan)
    for piece in source.scan(date, [column, price, volume], {from_name(sym)}):
        seconds, has_time = _seconds(piece, column)
        volumes += np.bincount(seconds[has_time], np.nan_to_num(_numbers(piece, volume)[has_time]), _DAY_S)
        prices = _numbers(piece, price)
        priced = has_time & ~np.isnan(prices)
        seconds, prices = seconds[priced], prices[priced]
        counts += np.bincount(seconds, minlength=_DAY_S)
        sums += np.bincount(seconds, prices, _DAY_S)
        np.fmin.at(lows, seconds, prices)
        np.fmax.at(highs, seconds, prices)
    edges, size_s = _bins(counts, source)
    middles, rows = edges[:-1] + size_s / 2, _binned(np.add, counts, edges)
    figure = _figure(4.2)
    upper, lower = figure.subplots(2, sharex=True, height_ratios=(3, 1))
    _styled(upper, _title(source, date, sym), f"{price}: mean and range")
    upper.fill_between(
        middles,
        _binned(np.fmin, lows, edges),
        _binned(np.fmax, highs, edges),
        color=_BLUE,
        alpha=0.25,
        linewidth=0,
    )
    upper.plot(
        middles,
        _binned(np.add, sums, edges) / np.where(rows, rows, np.nan),
        ".-",
        color=_BLUE,
        linewidth=1,
        markersize=2,
    )
    _styled(lower, label=f"{volume} per\u00a0{_bin_name(size_s)}").stairs(
        _binned(np.add, volumes, edges), edges, fill=True, color=_GREY
    )
    _clock_axis(lower, edges)
    return figure
