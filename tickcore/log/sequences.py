"""Which logged rows are which.

A table's sequence number counts its rows, but only within a *history*. A new log folder begins one at 0, and
a promotion begins one where the spare had got to, so that the old primary's later rows keep their own. Two
rows are the same row if they have the same table, history and number.
"""

from __future__ import annotations

import datetime
import secrets
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple, TypeAlias

Sequences: TypeAlias = dict[str, int]
"""A number for each table."""

UNNAMED = ""
"""The history of rows that were logged by version 0.1.0."""

_CHAINED = "chained-"


class Span(NamedTuple):
    """Rows `[start, end)` of one table."""

    history: str
    start: int
    end: int


Spans: TypeAlias = tuple[Span, ...]


def spans_from_json(documents: Iterable[Sequence[Any]]) -> Spans:
    return tuple(Span(str(history), int(start), int(end)) for history, start, end in documents)


def row_count_in(spans: Iterable[Span]) -> int:
    return sum(span.end - span.start for span in spans)


def _by_history(spans: Iterable[Span]) -> Iterable[list[Span]]:
    grouped: dict[str, list[Span]] = {}
    for span in spans:
        grouped.setdefault(span.history, []).append(span)
    return map(sorted, grouped.values())


def union(spans: Iterable[Span]) -> Spans:
    """As few spans as hold the same rows. An empty one still says where its history had got to."""
    joined: list[Span] = []
    for first, *rest in _by_history(spans):
        joined.append(first)
        for span in rest:
            if span.start <= joined[-1].end:
                joined[-1] = joined[-1]._replace(end=max(span.end, joined[-1].end))
            else:
                joined.append(span)
    return tuple(joined)


def extents(spans: Iterable[Span]) -> Spans:
    """One span for each history, from its first row to its last."""
    return tuple(each[0]._replace(end=max(span.end for span in each)) for each in _by_history(spans))


def without(spans: Iterable[Span], others: Iterable[Span]) -> Spans:
    """The rows of `spans` that are not in `others`."""
    left = list(spans)
    for other in others:
        left = [part for span in left for part in _outside(span, other)]
    return tuple(span for span in left if span.start < span.end)


def _outside(span: Span, other: Span) -> Spans:
    if span.history != other.history or max(span.start, other.start) >= min(span.end, other.end):
        return (span,)
    return span._replace(end=other.start), span._replace(start=other.end)


def overlap(spans: Sequence[Span]) -> bool:
    return row_count_in(union(spans)) < row_count_in(spans)


def leading_count(spans: Sequence[Span], held: Iterable[Span]) -> int | None:
    """How many of the rows of `spans` are `held`. None unless those are the first."""
    new = without(spans, held)
    count = before = row_count_in(spans) - row_count_in(new)
    for span in spans if new else ():
        if span.history == new[0].history and span.start <= new[0].start < span.end:
            return count if before == new[0].start - span.start else None
        before -= span.end - span.start
    return count


def all_spans(sources: Iterable[Mapping[str, Spans]]) -> dict[str, Spans]:
    """The union of some tables' spans, table by table."""
    joined: dict[str, Spans] = {}
    for source in sources:
        joined |= {name: union([*joined.get(name, ()), *spans]) for name, spans in source.items()}
    return joined


def is_within(spans: Mapping[str, Spans], others: Mapping[str, Spans]) -> bool:
    return not any(without(own, others.get(name, ())) for name, own in spans.items())


def overlaps(spans: Mapping[str, Spans], others: Mapping[str, Spans]) -> bool:
    return any(overlap([*own, *others.get(name, ())]) for name, own in spans.items())


def may_repeat(histories: Iterable[str]) -> bool:
    """A chained tickerplant with a new log folder logs its upstream's day again, under new numbers."""
    distinct = set(histories)
    chained_count = sum(history.startswith(_CHAINED) for history in distinct)
    return chained_count > 1 or (chained_count == 1 and UNNAMED in distinct)


@dataclass(frozen=True)
class Lineage:
    """The histories that one tickerplant's numbers have run through, each with the numbers that began it."""

    forks: tuple[tuple[str, Sequences], ...] = ((UNNAMED, {}),)

    @property
    def current(self) -> str:
        return self.forks[-1][0]

    def forked(self, starts: Sequences, is_chained: bool = False) -> Lineage:
        """With a new history from `starts` on."""
        fork = _CHAINED * is_chained + secrets.token_hex(8), dict(starts)
        return Lineage((*self.forks, fork) if any(starts.values()) else (fork,))

    def spans(self, table: str, start: int, end: int) -> Spans:
        """Rows `[start, end)` of the logs, by history, in order. No rows give one empty span."""
        found: list[Span] = []
        for history, starts in reversed(self.forks):
            if (first := max(start, starts.get(table, 0))) < end:
                found.append(Span(history, first, end))
                end = first
        if found:
            return tuple(reversed(found))
        history = next(name for name, starts in reversed(self.forks) if starts.get(table, 0) <= start)
        return (Span(history, start, start),)

    @classmethod
    def from_json(cls, document: Iterable[Sequence[Any]]) -> Lineage:
        forks = tuple(
            (str(history), {table: int(number) for table, number in starts.items()})
            for history, starts in document
        )
        if any(forks[0][1].values()):
            raise ValueError("the first history begins at 0")
        return cls(forks)


def spans_by_day(
    lineage: Lineage, days: Mapping[datetime.date, Sequences], ends: Sequences, table: str
) -> Iterator[tuple[datetime.date, Span]]:
    """A table's logged rows. `days` has each day's first numbers, oldest first, and `ends` the last's."""
    firsts = [*(starts.get(table, 0) for starts in days.values()), ends.get(table, 0)]
    for day, (start, end) in zip(days, pairwise(firsts), strict=True):
        yield from ((day, span) for span in lineage.spans(table, start, end))
