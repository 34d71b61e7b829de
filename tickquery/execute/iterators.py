"""Functions that take functions or code."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tickcore.errors import QError
from tickcore.q.qtypes import QType
from tickcore.q.values import Atom, Dictionary, Lambda, Nested, Symbols, Table, Value, text_of
from tickquery.builtins.grouping import Groups, group
from tickquery.builtins.operands import LISTS, as_list, collapsed, watched
from tickquery.errors import unsupported, wrong_length, wrong_type
from tickquery.parse.ast import KEYWORDS, Const, Name, Node, applied
from tickquery.parse.parser import parse
from tickquery.plan.fragment import Stored
from tickquery.qsql.by_group import Evaluate, GroupedRows
from tickquery.qsql.functional_form import tree_of

_ITEMS = "items"


def value_of(
    value: Value,
    look_up: Callable[[Value], Value | Stored],
    apply: Callable[[Value | Stored, Sequence[Value]], Value | Stored],
) -> Value | Stored:
    """`value` of anything but text."""
    if isinstance(value, Dictionary):
        return value.values
    if not isinstance(value, Symbols | Nested | list) or not len(value):
        raise wrong_type("value", value)
    head, *arguments = value
    function = head if text_of(head) is None else look_up(head)
    return apply(function, arguments) if arguments else function


def each(function: Value, value: Value, evaluate: Evaluate) -> Value:
    if isinstance(value, Dictionary):
        return Dictionary(value.keys, each(function, value.values, evaluate))
    if isinstance(value, Nested) and len(value):
        runs = value.take(slice(None))
        grouped = GroupedRows(Table({_ITEMS: runs.items}), Groups(None, runs.offsets), evaluate)
        return grouped.by_group(applied(Const(function), [Name(_ITEMS)]))
    if not isinstance(value, LISTS):
        raise wrong_type("each", function, value)
    calls = (applied(Const(function), [Const(value[row])]) for row in watched(range(len(value))))
    return collapsed([evaluate(node, Table({})) for node in calls])


def fby(pair: Value, keys: Value, evaluate: Evaluate) -> Value:
    if not isinstance(pair, list) or len(pair) != 2:
        raise QError("type: write fby as (function;column) fby group")
    if isinstance(pair[1], Table):
        raise unsupported("fby with a table to aggregate")
    items = as_list("fby", pair[1])
    columns = list(keys.columns.values()) if isinstance(keys, Table) else [as_list("fby", keys)]
    if len(columns[0]) != len(items):
        raise wrong_length("the arguments of fby", len(items), len(columns[0]))
    grouped = GroupedRows(Table({_ITEMS: items}), group(columns), evaluate)
    return grouped.by_row(applied(Const(pair[0]), [Name(_ITEMS)]))


def parse_tree(text: Value) -> Value:
    """`parse`. A keyword stands for its function."""
    node = _expression(text)
    return Lambda(node.name) if isinstance(node, Name) and node.name in KEYWORDS else tree_of(node)


def _expression(text: Value) -> Node:
    if (source := text_of(text)) is None:
        raise wrong_type("parse", text)
    statements = parse(source).statements
    if len(statements) != 1 or statements[0].name:
        raise unsupported("parse of anything but one expression")
    return statements[0].node


def parse_columns(columns: Value) -> Dictionary:
    """PyKX's dictionary of phrases: each is `(0;tree)` or `(1;text)`."""
    if not isinstance(columns, Dictionary):
        raise wrong_type("qsql", columns)
    trees = []
    for phrase in as_list("qsql", columns.values):
        match list(as_list("qsql", phrase)):
            case [Atom(QType.LONG, 0 | 1 as is_text), body]:
                trees.append(tree_of(_expression(body)) if is_text else body)
            case _:
                raise unsupported("a PyKX column with an iterator")
    return Dictionary(columns.keys, collapsed(trees))
