"""Works out the q expressions that spell a constant: literals, lists, dictionaries and empty tables.

Nothing is executed. The few verbs here only build a value from literals, right to left as in q.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
from lark import Lark, Token, Transformer, Tree, UnexpectedInput
from lark.exceptions import VisitError

from tickcore.errors import DataError, LimitError
from tickcore.q.columns import column_of, nulls
from tickcore.q.qtypes import ATTRIBUTES, BY_LABEL, BY_LETTER, QType
from tickcore.q.values import (
    Atom,
    Column,
    Dictionary,
    Nested,
    Symbols,
    Table,
    Value,
    Vector,
    symbol,
    symbols,
    text_of,
)
from tickcore.text import literals
from tickcore.text.display import literal

MAX_NESTING = 50

_GRAMMAR = rf"""
?value: term
      | term "!" value                     -> pair
      | term "#" value                     -> take
      | term "$" value                     -> cast
      | term "$\\:" value                  -> cast_each
      | term "xkey" value                  -> xkey
      | "enlist" value                     -> enlist
      | "hsym" value
      | "flip" value                       -> flip
      | "update" marks "from" value        -> update
?term: NUMBERS                             -> numbers
     | SYMBOLS                             -> symbols
     | STRING                              -> string
     | NAME                                -> name
     | "[" value "]"
     | "(" (value (";" value)*)? ")"       -> items
     | _TABLE columns "]" columns ")"      -> table
columns: (column ";"?)*
column: NAME ":" value
marks: SYMBOLS "#" NAME ("," SYMBOLS "#" NAME)*
_TABLE.2: /\(\s*\[/
NAME: /[A-Za-z][A-Za-z0-9_]*/
NUMBERS: /{literals.NUMBERS}/
SYMBOLS: /{literals.SYMBOLS}/
STRING: /{literals.STRING}/
%ignore /\s+/
"""


@cache
def _parser() -> Lark:
    return Lark(_GRAMMAR, start="value", parser="lalr")


def evaluate(text: str, known: Mapping[str, Value]) -> Value:
    """The constant that `text` spells. It may name the constants in `known`. Errors never quote a string."""
    try:
        tree = _parser().parse(text)
        _check_nesting(tree)
        value: Value = _Constants(known).transform(tree)
    except UnexpectedInput as error:
        if getattr(getattr(error, "token", None), "type", "") == "$END":
            raise DataError("it ends early; a line that continues another must be indented") from None
        raise DataError(f"it stops being a q literal at character {error.column} of the value") from None
    except VisitError as error:
        raise error.orig_exc from None
    return value


def _check_nesting(tree: Tree[Token]) -> None:
    level = [tree]
    for _ in range(MAX_NESTING):
        level = [child for node in level for child in node.children if isinstance(child, Tree)]
    if level:
        raise LimitError(f"it nests more than {MAX_NESTING} deep")


def _as_list(value: Value) -> Column:
    if isinstance(value, Vector | Symbols | Nested):
        return value
    return column_of(value if isinstance(value, list) else [value])


def _type_named(name: Value) -> QType:
    """The type that `float`, "f", "F" or 9h stands for."""
    text = text_of(name) or ""
    match name:
        case Atom(QType.SYMBOL) if text in ("", "sym"):
            return QType.SYMBOL
        case Atom(QType.SYMBOL) if text.lower() in BY_LABEL:
            return BY_LABEL[text.lower()]
        case Atom(QType.CHAR) if text.lower().replace("*", " ") in BY_LETTER:
            return BY_LETTER[text.lower().replace("*", " ")]
        case Atom(QType.SHORT, code) if abs(code) in set(QType):
            return QType(abs(code))
    shown = literal(name) if isinstance(name, Atom) else "what stands before $"
    raise DataError(f"{shown} is not a q type. Use one of {', '.join(BY_LABEL)}, or () for strings")


def _keyed(keys: Sequence[str], table: Value) -> Value:
    if not isinstance(table, Table) or not set(keys) <= set(table.columns):
        raise DataError("keys must be columns of a table")
    key_set = set(keys)
    rest = [name for name in table.columns if name not in key_set]
    return Dictionary(table.select(keys), table.select(rest)) if keys else table


def _table(columns: list[tuple[str, Value]]) -> Table:
    """As in q, an atom is repeated to the length of the other columns. Atoms alone make one row."""
    for name, count in Counter(name for name, _ in columns).items():
        if count > 1:
            raise DataError(f"it has two columns named {name}")
    lists = {name: _as_list(column) for name, column in columns}
    lengths = {len(lists[name]) for name, column in columns if not isinstance(column, Atom)}
    if len(lengths) > 1:
        raise DataError(f"its columns have different lengths ({', '.join(map(str, sorted(lengths)))})")
    repeats = np.zeros(max(lengths, default=1), np.int64)
    return Table(
        lists | {name: lists[name].take(repeats) for name, cell in columns if isinstance(cell, Atom)}
    )


class _Constants(Transformer[Token, Any]):
    def __init__(self, known: Mapping[str, Value]) -> None:
        super().__init__()
        self.known = known

    def numbers(self, parts: list[Token]) -> Value:
        return literals.parse_numbers(str(parts[0]))

    def symbols(self, parts: list[Token]) -> Value:
        return literals.parse_symbols(parts[0])

    def string(self, parts: list[Token]) -> Value:
        return literals.parse_string(parts[0])

    def name(self, parts: list[Token]) -> Value:
        if parts[0] not in self.known:
            raise DataError("it holds a bare word; write a symbol as `word, or a string in double quotes")
        return self.known[parts[0]]

    def items(self, parts: list[Value]) -> Value:
        return parts[0] if len(parts) == 1 else column_of(parts)

    def enlist(self, parts: list[Value]) -> Value:
        return column_of(parts)

    def column(self, parts: list[Any]) -> tuple[str, Value]:
        return str(parts[0]), parts[1]

    def columns(self, parts: list[Any]) -> list[Any]:
        return parts

    marks = columns

    def table(self, parts: list[list[tuple[str, Value]]]) -> Value:
        keys, others = parts
        return _keyed([name for name, _ in keys], _table(keys + others))

    def pair(self, parts: list[Value]) -> Value:
        match parts:
            case [Atom(QType.LONG, count), Table(columns) as table]:
                return _keyed(list(columns)[:count], table)
        keys, values = map(_as_list, parts)
        if len(keys) != len(values):
            raise DataError(f"a dictionary has {len(keys)} keys and {len(values)} values")
        return Dictionary(keys, values)

    def xkey(self, parts: list[Value]) -> Value:
        return _keyed([text_of(key) or "" for key in _as_list(parts[0])], parts[1])

    def flip(self, parts: list[Value]) -> Value:
        match parts:
            case [Dictionary(Symbols() as names, values)]:
                pairs = zip(names, _as_list(values), strict=True)
                return _table([(text_of(name) or "", column) for name, column in pairs])
        raise DataError("flip needs a dictionary from names to columns")

    def take(self, parts: list[Value]) -> Value:
        match parts:
            case [Atom(QType.LONG | QType.INT, 0), Table() | Dictionary() as table]:
                return table
            case [Atom(QType.LONG | QType.INT, 0), other]:
                return nulls(_as_list(other).qtype, 0)
            case [Atom(QType.SYMBOL) as letter, Vector() | Symbols() as column] if (
                text_of(letter) in ATTRIBUTES
            ):
                return replace(column, attribute=ATTRIBUTES[text_of(letter) or ""])
            case [Atom(QType.SYMBOL) as letter, list() | Table() | Dictionary() as other] if (
                text_of(letter) in ATTRIBUTES
            ):
                return other
        raise DataError("# may follow only 0, or one of the attributes `s, `u, `p and `g")

    def cast(self, parts: list[Value]) -> Value:
        name, source = parts
        qtype = _type_named(name)
        if name == symbol("") and (text := text_of(source)):
            return symbol(text)
        texts = [text_of(item) for item in _as_list(source)]
        if texts and (qtype is not QType.SYMBOL or None in texts):
            raise DataError('$ may only type an empty list, as in `float$(), or make symbols, as in `$"a b"')
        return symbols(text or "" for text in texts) if texts else nulls(qtype, 0)

    def cast_each(self, parts: list[Value]) -> Value:
        if len(_as_list(parts[1])):
            raise DataError('$\\: may only type an empty list, as in "SF"$\\:()')
        return [self.cast([name, parts[1]]) for name in _as_list(parts[0])]

    def update(self, parts: list[Any]) -> Value:
        marks, table = parts
        if not isinstance(table, Table) or not set(marks[1::2]) <= set(table.columns):
            raise DataError("update may only set attributes on a table's columns")
        marked = {
            str(name): _as_list(self.take([literals.parse_symbols(letter), table[name]]))
            for letter, name in zip(marks[::2], marks[1::2], strict=True)
        }
        return Table(table.columns | marked)
