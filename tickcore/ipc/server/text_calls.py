"""Recognising calls that arrive as text."""

import re
from collections.abc import Container

from tickcore.errors import DataError
from tickcore.q.values import NIL, Value

NAME = re.compile(r"\.?[A-Za-z][\w.]*", re.ASCII)

MAX_TEXT_CHARACTERS = 100_000
"""Of a call written as text. Longer argument lists must travel as values."""


def compact(text: str) -> str:
    """A request's text without its spacing or a last semicolon."""
    return "".join(text.split()).removesuffix(";") if len(text) <= MAX_TEXT_CHARACTERS else text


def split_call(text: str, known: Container[str]) -> tuple[str, list[Value]] | None:
    """The name and arguments of `f[a;b]` or `f a`, if `f` is known and the arguments are literals."""
    text = text.strip().removesuffix(";")
    name = NAME.match(text)
    if name is None or name[0] not in known or len(text) > MAX_TEXT_CHARACTERS:
        return None
    rest = text[name.end() :].strip()
    is_bracketed = rest.startswith("[") and rest.endswith("]")
    if is_bracketed:
        rest = rest[1:-1].strip()
    if rest in ("", "::"):
        return name[0], [NIL]
    from tickcore.text.constants import evaluate  # Lark is slow to load, and most clients never send text.

    try:
        # The last item keeps the list general, where q would collapse like atoms to a vector.
        arguments = evaluate(f"({rest};())", {})
    except DataError:
        return None
    if isinstance(arguments, list) and (is_bracketed or len(arguments) == 2):
        return name[0], arguments[:-1]
    return None
