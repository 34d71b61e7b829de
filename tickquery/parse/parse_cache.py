"""Parses a query once, however often it comes with other literals.

Clients repeat a query with other dates and syms, and parsing it can cost more than finding its rows.
The cache's key is a query's text with a numbered symbol in the place of each literal.
"""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache

from tickcore.errors import DataError, QError
from tickcore.q.qtypes import QType
from tickcore.q.values import Atom
from tickcore.text.literals import SYMBOLS, parse_numbers, parse_symbols
from tickquery.parse.ast import Call, Const, Function, Node, Phrase, Query
from tickquery.parse.parser import NUMBERS, parse

_MAX_CHARACTERS = 2000
_LITERAL = re.compile(rf"({SYMBOLS}|(?=[-.\d])(?<![\w.]){NUMBERS})")
_UNCLEAR = re.compile(r'["/{]|_[-.\d]|\d-\d')
"""Strings, comments, lambdas, `_` against a number and ISO dates: their literals need the grammar."""

_MISSED_FRACTION = re.compile(r"\.\d")
_parse_once = lru_cache(256)(parse)


def _filled(node: Node, literals: Sequence[Const]) -> Node:
    if isinstance(node, Const) and isinstance(node.value, Atom) and node.value.qtype is QType.SYMBOL:
        return literals[int(node.value.value)]
    if isinstance(node, Call):
        function = node.function if isinstance(node.function, str) else _filled(node.function, literals)
        return Call(function, tuple([_filled(part, literals) for part in node.arguments]))
    if isinstance(node, Query):
        return replace(
            node,
            table=_filled(node.table, literals),
            columns=_all_filled(node.columns, literals),
            by=_all_filled(node.by, literals),
            where=tuple([_filled(clause, literals) for clause in node.where]),
            limit=node.limit and _filled(node.limit, literals),
        )
    return node


def _all_filled(phrases: Sequence[Phrase], literals: Sequence[Const]) -> tuple[Phrase, ...]:
    return tuple([Phrase(phrase.name, _filled(phrase.node, literals)) for phrase in phrases])


def parse_cached(text: str) -> Function:
    """The same as `parse`, which is left to describe any error."""
    if len(text) > _MAX_CHARACTERS:
        return parse(text)
    parts = _LITERAL.split(text)
    if _UNCLEAR.search(text) or _MISSED_FRACTION.search(" ".join(parts[::2])):
        return _parse_once(text)
    with suppress(QError, DataError):
        literals = [Const(parse_symbols(x) if x[0] == "`" else parse_numbers(x)) for x in parts[1::2]]
        parts[1::2] = [f"`{number} " for number in range(len(literals))]
        return Function((), _all_filled(_parse_once("".join(parts)).statements, literals))
    return parse(text)
