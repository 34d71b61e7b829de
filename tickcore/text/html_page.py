"""The parts of an HTML summary for Jupyter. All text passes through `_text`, so none becomes markup."""

import html
from collections.abc import Iterable, Sequence

from tickcore.text.display import printable

_SHOWN_ITEMS = 20
_SHOWN_CHARACTERS = 400


def _text(value: object) -> str:
    text = printable(f"{value:,}" if isinstance(value, int) else str(value))
    return html.escape(text if len(text) <= _SHOWN_CHARACTERS else f"{text[:_SHOWN_CHARACTERS]}…")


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
