"""HTML summaries for Jupyter. All text passes through `_text`, so nothing in the data becomes markup."""

from __future__ import annotations

import datetime
import html
from collections.abc import Iterable, Mapping, Sequence

from hdb.read.by_sym import dates_of
from tickcore.errors import DataError
from tickcore.q.qtypes import date_name
from tickcore.q.values import Table
from tickcore.text.display import cell, printable
from tickquery.source import TableSource

_SHOWN_ROWS = 5
_SHOWN_ITEMS = 20
_SHOWN_CHARACTERS = 400


def _text(value: object) -> str:
    text = printable(f"{value:,}" if isinstance(value, int) else str(value))
    return html.escape(text if len(text) <= _SHOWN_CHARACTERS else f"{text[:_SHOWN_CHARACTERS]}…")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def grid(headings: Sequence[str], rows: Sequence[Sequence[object]], types: Sequence[str] = ()) -> str:
    if not rows and not types:
        return ""
    sides = [
        "right" if rows and isinstance(rows[0][place], int) else "left" for place in range(len(headings))
    ]

    def line(tag: str, values: Iterable[object], style: str = "") -> str:
        cells = (
            f'<{tag} style="text-align:{side}{style}">{_text(value)}</{tag}>'
            for side, value in zip(sides, values, strict=True)
        )
        return f"<tr>{''.join(cells)}</tr>"

    head = line("th", headings) + (line("th", types, ";font-weight:normal;opacity:.65") if types else "")
    return f"<table><thead>{head}</thead><tbody>{''.join(line('td', row) for row in rows)}</tbody></table>"


def listing(title: str, items: Sequence[str]) -> str:
    more = [f"and {len(items) - _SHOWN_ITEMS:,} more"] if len(items) > _SHOWN_ITEMS else []
    points = "".join(f"<li>{_text(item)}</li>" for item in [*items[:_SHOWN_ITEMS], *more])
    return f"<div><b>{_text(title)}</b><ul>{points}</ul></div>" if items else ""


def page(title: str, facts: str, *parts: str) -> str:
    """`parts` come from `grid` and `listing`. The classes keep MathJax from taking `$` for a formula."""
    about = f'<b>{_text(title)}</b>&ensp;<span style="opacity:.65">{_text(facts)}</span>'
    heading = f'<div style="margin-bottom:.4em">{about}</div>'
    return f'<div class="tex2jax_ignore mathjax_ignore">{heading}{"".join(parts)}</div>'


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
    rows, faults = [], [*problems]
    for name in sorted(sources):
        try:
            source = sources[name]
            rows.append(
                (name, sum(map(source.row_count, dates_of(source))), " ".join(source.schema.column_names))
            )
        except DataError as error:
            faults.append(str(error))
    facts = "; ".join(filter(None, [_span(days), size]))
    return page(title, facts, grid(("table", "rows", "columns"), rows), listing("Problems", faults))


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
