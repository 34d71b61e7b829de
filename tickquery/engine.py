"""Answers a request: q-sql text, or any message that a kdb+ client sends for a query."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from tickcore.errors import LimitError
from tickcore.q.qtypes import QType
from tickcore.q.values import NIL, Atom, Dictionary, Mixed, Table, Value, Vector, string, text_of
from tickquery.budget import BUDGET, MAX_DEPTH, Budget, size_bytes
from tickquery.builtins.operands import collapsed, tabulated
from tickquery.errors import unsupported
from tickquery.execute.evaluator import Evaluator
from tickquery.execute.namespace import Namespace
from tickquery.plan.fragment import Stored
from tickquery.plan.fragment_codec import FRAGMENT_CALL, answer_fragment
from tickquery.qsql.functional_form import FUNCTION_TYPES


def evaluate(message: Value, tables: Mapping[str, Stored], budget: Budget | None = None) -> Value:
    """Blocks, and may be called from any thread. The result may share memory with the tables."""
    try:
        return (budget or Budget()).run(_result, message, tables)
    except RecursionError:
        raise LimitError(f"limit: the query's lambdas or values nest too deep; {MAX_DEPTH} is safe") from None


def query(text: str, tables: Mapping[str, Stored], *arguments: Value, budget: Budget | None = None) -> Value:
    """With `arguments`, `text` is a function to apply to them."""
    return evaluate([string(text), *arguments] if arguments else string(text), tables, budget)


def _result(message: Value, tables: Mapping[str, Stored]) -> Value:
    with np.errstate(all="ignore"):
        result = _finished(_answer(message, tables))
    BUDGET.get().check_result(size_bytes(result))
    return result


def _answer(message: Value, tables: Mapping[str, Stored]) -> Value:
    evaluator = Evaluator(Namespace(tables))
    match message:
        case list([head, *_]) if text_of(head) == FRAGMENT_CALL:
            return answer_fragment(message, tables, evaluator.value)
        case [head, Atom(QType.SYMBOL) as name] if text_of(head) == "count" and text_of(name) in tables:
            return evaluator.force(evaluator.apply(evaluator.message(head), [evaluator.message(name)]))
    return evaluator.force(evaluator.message(_as_q_holds_it(message)))


def _as_q_holds_it(value: Value) -> Value:
    """Python clients send a list of like atoms or dictionaries as a general list."""
    if isinstance(value, Dictionary):
        return Dictionary(_as_q_holds_it(value.keys), _as_q_holds_it(value.values), value.is_sorted)
    if not isinstance(value, list):
        return value
    BUDGET.get().check()
    return tabulated(collapsed([_as_q_holds_it(item) for item in value]))


def _finished(value: Value) -> Value:
    """A value fit to send: with no function in it, and with virtual columns made real."""
    match value:
        case Vector(qtype, data, attribute) if not data.flags.c_contiguous:
            BUDGET.get().check_result(data.nbytes)
            return Vector(qtype, np.ascontiguousarray(data), attribute)
        case Table(columns, attribute):
            return Table({name: _finished(column) for name, column in columns.items()}, attribute)  # type: ignore[misc]
        case Dictionary(keys, values, is_sorted):
            return Dictionary(_finished(keys), _finished(values), is_sorted)
        case list():
            return Mixed(map(_finished, value))
    if isinstance(value, FUNCTION_TYPES) and value != NIL:
        raise unsupported("a function as a result", "apply it to its arguments")
    return value
