"""Gives expressions their values. A stored table stays where it is until its rows are needed."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import partial

from tickcore.errors import QError
from tickcore.q.qtypes import QType
from tickcore.q.values import NIL, Atom, Lambda, Table, Value, symbol, symbols, text_of
from tickquery.budget import BUDGET
from tickquery.builtins import lists
from tickquery.builtins.casts import cast_value
from tickquery.builtins.operands import tabulated
from tickquery.builtins.registry import apply_builtin, is_rowwise
from tickquery.builtins.tables import unkey, unknown_name
from tickquery.errors import unsupported
from tickquery.execute import iterators
from tickquery.execute.namespace import Namespace
from tickquery.parse.ast import (
    ROW,
    Call,
    Const,
    Function,
    Name,
    Node,
    Parsed,
    Phrase,
    Query,
    applied,
    names_in,
)
from tickquery.parse.parse_cache import parse_cached
from tickquery.plan import pushdown
from tickquery.plan.fragment import COUNT_ROWS, Stored, column_names, has_dates, wanted_dates
from tickquery.plan.planner import read_all, run_stored
from tickquery.qsql.functional_form import FUNCTION_TYPES, function_of, functional_query
from tickquery.qsql.templates import run_template
from tickquery.source import DATE

_NO_ROWS = Table({})
_SYMBOL_HINT = " A symbol starts with a backtick, which a shell keeps only inside single quotes."


def _spaceless(text: str) -> str:
    return "".join(text.split())


_PYKX_FORMS = {
    _spaceless(sent): Lambda(meaning)
    for sent, meaning in {
        "{x!x}enlist@": "{enlist[x]!enlist x}",
        "{key[x]!{$[0=x 0;(::);1=x 0;parse;2=x 0;.[;enlist 0;eval];(::)] x 1}each value x}": "parse columns",
    }.items()
}
"""Functions that PyKX's `qsql` sends as q beyond what we run, each with the function that does the same."""


class Evaluator:
    """The variables of a request, or of one call of a lambda, which also sees the request's."""

    def __init__(self, namespace: Namespace, outer: Evaluator | None = None) -> None:
        self._namespace = namespace
        self._variables: dict[str, Value | Stored] = {}
        self._outermost = outer._top if outer else None

    @property
    def _top(self) -> Evaluator:
        """Not stored: a cycle would keep the variables, and rows that an RDB has since trimmed, in memory."""
        return self._outermost or self

    def run(self, function: Function, arguments: Sequence[Value | Stored] = ()) -> Value | Stored:
        self._variables |= zip(function.parameters, arguments, strict=True)
        result: Value | Stored = NIL
        for statement in function.statements:
            result = self.resolve(statement.node)
            if statement.name:
                self._variables[statement.name] = result
        return result

    def run_text(self, text: str) -> Value | Stored:
        if text.split() in (["\\a"], ["\\a", "."]):
            return symbols(sorted(self._namespace.tables))
        if form := _PYKX_FORMS.get(_spaceless(text[:1000])):
            return form
        request = parse_cached(text)
        if request.statements and request.statements[-1].name:
            raise unsupported(
                "keeping a variable after a request", "use it in the same one: d:.z.d; select ..."
            )
        return self._top.run(request)

    def value(self, node: Node, rows: Table = _NO_ROWS) -> Value:
        if isinstance(node, Name) and node.name in rows.columns:
            return rows.columns[node.name]
        return self.force(self.resolve(node, rows))

    def force(self, value: Value | Stored) -> Value:
        return read_all(value, self.value) if isinstance(value, Stored) else value

    def resolve(self, node: Node, rows: Table = _NO_ROWS) -> Value | Stored:
        match node:
            case Const(value):
                return value
            case Name(name):
                return self._look_up(name, rows)
            case Query():
                return self._query(node)
        if isinstance(node.function, str) and node.arguments and isinstance(node.arguments[-1], Query):
            *others, query = node.arguments
            return self._of_query(node.function, [self.resolve(part, rows) for part in others], query)
        arguments = [self.resolve(part, rows) for part in reversed(node.arguments)][::-1]
        if not isinstance(node.function, str):
            return self.apply(self.resolve(node.function, rows), arguments)
        result = self._builtin(node.function, arguments)
        if rows.columns and isinstance(result, Atom) and is_rowwise(node):
            raise unsupported(f"{node.function} of a char column as one string", 'use =, or in "ab"')
        return result

    def _look_up(self, name: str, rows: Table, columns: Collection[str] = ()) -> Value | Stored:
        if name in rows.columns:
            return rows[name]
        for scope in self, self._top:
            if name in scope._variables:
                return scope._variables[name]
        if (found := self._namespace.look_up(name)) is not None:
            return found
        whole, _, part = name.rpartition(".")
        if whole:
            return cast_value(symbol(part), self.force(self._look_up(whole, rows, columns)))
        if name == DATE and columns:
            raise QError(
                "date: this table has no such column. A gateway or an HDB shows one; an RDB does not."
            )
        if columns:
            raise unknown_name(name, [*columns, *self._namespace.tables], "column", _SYMBOL_HINT)
        raise unknown_name(name, self._namespace.tables, "table or function")

    def apply(self, function: Value | Stored, arguments: Sequence[Value | Stored]) -> Value | Stored:
        """Calls a function, or indexes anything else."""
        if function == NIL and len(arguments) == 1:
            return arguments[0]
        if not isinstance(function, FUNCTION_TYPES):
            result = self.force(function)
            if len(arguments) != 1:
                raise unsupported("indexing at depth")
            return result if arguments[0] == NIL else tabulated(lists.index(result, self.force(arguments[0])))
        function = function_of(function)
        if isinstance(function, Parsed):
            count = len(function.function.parameters)
            if len(arguments) != count:
                raise QError(
                    f"rank: the lambda takes {count} arguments, not {len(arguments)}. "
                    "In a query, x, y and z must be declared: {[x;y]...}"
                )
            return Evaluator(self._namespace, self).run(function.function, arguments)
        if function.source.lstrip().startswith(("{", "k)")):
            return self.apply(self.run_text(function.source), arguments)
        return self._builtin(function.source, arguments)

    def message(self, message: Value) -> Value | Stored:
        """q's `value`: runs text, looks up a symbol, or applies a list's first item to the others."""
        if isinstance(message, Atom) and message.qtype is QType.SYMBOL:
            return self._look_up(text_of(message) or "", _NO_ROWS)
        if (text := text_of(message)) is not None:
            return self.run_text(text)
        return iterators.value_of(message, self.message, self.apply)

    def _builtin(self, verb: str, arguments: Sequence[Value | Stored]) -> Value | Stored:
        budget = BUDGET.get()
        budget.check()
        match verb, arguments:
            case "?" | "!", [table, _, _, _, *_]:
                query = functional_query(verb, Const(NIL), [self.force(part) for part in arguments[1:]])
                return self._query_on(query, table)
            case "@", [function, argument]:
                return self.apply(function, [argument])
            case "value" | "get", [argument]:
                return self.message(self.force(argument))
            case "tables", [_]:
                is_root = arguments[0] in (NIL, symbol(""), symbol("."))
                return symbols(sorted(self._namespace.tables) if is_root else [])
            case "meta" | "cols" | "keys", [Atom(QType.SYMBOL) as name]:
                arguments = [self.message(name)]
        if (answer := pushdown.without_reading_all(verb, arguments, self.value)) is not None:
            return answer
        values = [self.force(part) for part in arguments]
        result = tabulated(self._of_values(verb, values))
        budget.check_sharing(result)
        return result

    def _of_values(self, verb: str, values: list[Value]) -> Value:
        match verb, values:
            case "each" | "peach", [function, items]:
                return iterators.each(function, items, self.value)
            case "fby", [pair, keys]:
                return iterators.fby(pair, keys, self.value)
            case "parse", [text]:
                return iterators.parse_tree(text)
            case "parse columns", [columns]:
                return iterators.parse_columns(columns)
            case ".Q.ind", [table, rows]:
                return lists.index(unkey(table, verb), rows)
        return apply_builtin(verb, values)

    def _of_query(self, verb: str, others: list[Value | Stored], query: Node) -> Value | Stored:
        """A function whose last argument is a query. To count it, or take its ends, needs few of its rows."""
        assert isinstance(query, Query)
        is_filter = query == Query("select", query.table, where=query.where)
        if verb == "count" and is_filter and not others:
            return self._query(
                replace(query, template="exec", columns=(Phrase("x", COUNT_ROWS),), has_bare_column=True)
            )
        return self._builtin(verb, [*others, self._query(query, pushdown.row_limit_for(verb, others))])

    def _query(self, query: Query, row_limit: int | None = None) -> Value:
        return self._query_on(query, self.resolve(query.table), row_limit)

    def _query_on(self, query: Query, table: Value | Stored, row_limit: int | None = None) -> Value:
        if isinstance(table, Atom) and table.qtype is QType.SYMBOL:
            if query.template in ("update", "delete"):
                raise unsupported(f"{query.template} in place", "name the table without a backtick")
            table = self.message(table)
        if isinstance(table, Stored):
            query, table = self._for_its_dates(query, table)
            result = run_stored(self._bound(query, column_names(table)), table, self.value, row_limit)
        else:
            result = run_template(self._bound(query, unkey(table, query.template).columns), table, self.value)
        return tabulated(result)

    def _for_its_dates(self, query: Query, table: Stored) -> tuple[Query, Stored]:
        """Which columns there are depends on the dates read, so the clauses on those are bound first."""
        columns, where, on_dates = column_names(table), list(query.where), []
        for at, clause in enumerate(where if has_dates(table) else ()):
            if names_in([clause]).intersection([*columns, ROW]) == {DATE} and self._knows(clause):
                where[at] = self._bind({DATE}, columns, clause)
                on_dates.append(where[at])
        table = table.for_dates(
            lambda dates: wanted_dates(dates, on_dates, self.value) if on_dates else dates
        )
        return replace(query, where=tuple(where)), table

    def _knows(self, clause: Node) -> bool:
        """Whether it names nothing that may be a dropped column, or a part of one such as time.minute."""
        known = {DATE, *self._variables, *self._top._variables}
        names = names_in([clause]) - known
        return all(
            name.partition(".")[0] in known or self._namespace.look_up(name) is not None for name in names
        )

    def _bound(self, query: Query, columns: Collection[str]) -> Query:
        """The query with everything that uses no column worked out once, as a constant."""
        bind = partial(self._bind, {*columns, ROW}, columns)

        def bind_all(phrases: Sequence[Phrase]) -> tuple[Phrase, ...]:
            return tuple(Phrase(phrase.name, bind(phrase.node)) for phrase in phrases)

        bound = replace(
            query,
            columns=bind_all(query.columns),
            by=bind_all(query.by),
            where=tuple(map(bind, query.where)),
            limit=query.limit and Const(self.value(query.limit)),
        )
        nodes = [phrase.node for phrase in bound.columns if not isinstance(phrase.node, Const)]
        if bound.limit and not bound.by and not all(map(is_rowwise, nodes)):
            raise unsupported(
                "select[n] of aggregates or running functions without by", "use n sublist select ..."
            )
        if bound.order and bound.columns and not bound.by:
            name = bound.order[0]
            if name in columns and Phrase(name, Name(name)) not in bound.columns:
                raise unsupported(f"ordering by {name} without selecting it unchanged", "use xasc or xdesc")
        return bound

    def _bind(self, varying: set[str], columns: Collection[str], node: Node) -> Node:
        if isinstance(node, Const) or (isinstance(node, Name) and node.name in varying):
            return node
        names = names_in([node])
        if not names & varying:
            for name in filter(None, sorted(names)):
                self._look_up(name, _NO_ROWS, columns)
            return Const(self.value(node))
        if not isinstance(node, Call):
            return node
        bind = partial(self._bind, varying, columns)
        function = node.function if isinstance(node.function, str) else bind(node.function)
        arguments = tuple(map(bind, node.arguments))
        return Call(function, arguments) if isinstance(function, str) else applied(function, arguments)
