"""How Jupyter shows a database, a log and a table."""

from __future__ import annotations

import datetime
from collections.abc import Mapping, Sequence

from hdb.read.by_sym import dates_of
from tickcore.errors import DataError
from tickcore.plural import counted
from tickcore.q.qtypes import date_name
from tickcore.q.values import Table
from tickcore.text.display import cell
from tickcore.text.html_page import grid, listing, page
from tickquery.source import TableSource

_SHOWN_ROWS = 5


def _span(days: Sequence[datetime.date]) -> str:
    if len(days) < 2:
        return "".join(map(date_name, days))
    return f"{len(days):,} dates, {date_name(days[0])} to {date_name(days[-1])}"


def overview_page(
    title: str,
    sources: Mapping[str, TableSource],
    days: Sequence[datetime.date],
    size: str = "",
    problems: Sequence[str] = (),
) -> str:
    rows, problems = [], [*problems]
    for name in sorted(sources):
        try:
            source = sources[name]
            rows.append(
                (name, sum(map(source.row_count, dates_of(source))), " ".join(source.schema.column_names))
            )
        except DataError as error:
            problems.append(str(error))
    facts = "; ".join(filter(None, [_span(days), size]))
    return page(title, facts, grid(("table", "rows", "columns"), rows), listing("Problems", problems))


def table_page(source: TableSource, row_count: int, latest: Table) -> str:
    """`latest` begins the latest date that has rows."""
    marks = {each.name: f"{each.attribute.letter}# " for each in source.schema.columns if each.attribute}
    shown = latest.take(slice(_SHOWN_ROWS)).columns
    types = [marks.get(name, "") + column.qtype.label for name, column in shown.items()]
    rows = list(zip(*([cell(item) for item in column] for column in shown.values()), strict=True))
    dates = "" if source.dates is None else f" in {counted(len(source.dates), 'date')}"
    return page(
        f"Table {source.schema.name}", counted(row_count, "row") + dates, grid(list(shown), rows, types)
    )
