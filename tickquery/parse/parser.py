"""Parses q-sql text into the nodes of `ast`, by the rules in grammar.lark."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from typing import Any, TypeAlias

from lark import Lark, Token, Transformer, UnexpectedInput, UnexpectedToken, v_args

from tickcore.errors import DataError, LimitError, QError
from tickcore.q.values import NIL, long, symbols
from tickcore.text import literals
from tickcore.text.display import printable
from tickquery.budget import BUDGET, MAX_DEPTH, MAX_TEXT_BYTES
from tickquery.errors import unsupported
from tickquery.parse.ast import (
    INFIX,
    TABLE_LITERAL,
    Call,
    Const,
    Function,
    Name,
    Node,
    Parsed,
    Phrase,
    Query,
    applied,
    call,
    children,
    named,
)

NUMBERS = r'(?:(?<![\w.)\]}"`])|(?!-))' + literals.NUMBERS
"""A minus sign belongs to a number unless it touches a value on its left."""

_SQL = re.compile(r"\s*(SELECT\s|select\s+\*\s+from\s)")
_IMPLICIT = ("x", "y", "z")
_COMMAND_HINT = "this server runs q-sql queries, not q programs"


@dataclass(frozen=True)
class _Enclosed:
    """A term in parentheses, which is a value even if it is an operator."""

    node: Node


@dataclass(frozen=True)
class _Reassignment:
    """`name::value`, which sets a lambda's own variable if there is one, and otherwise a global."""

    phrase: Phrase


_Statements: TypeAlias = tuple[Phrase | _Reassignment | None, ...]


def _phrases(statements: _Statements) -> tuple[Phrase, ...]:
    return tuple(x.phrase if isinstance(x, _Reassignment) else x for x in statements if x is not None)


def _check_local(statements: _Statements, parameters: Sequence[str] = ()) -> None:
    local = set(parameters)
    for statement in statements:
        if isinstance(statement, Phrase):
            local.add(statement.name)
        elif statement and (name := statement.phrase.name) not in local:
            raise unsupported(f"setting the global {name} from inside a lambda or table", "return the value")


def _node(term: Node | _Enclosed) -> Node:
    return term.node if isinstance(term, _Enclosed) else term


def _is_infix(term: Node | _Enclosed) -> bool:
    return isinstance(term, Name) and term.name in INFIX


def _fold(terms: Sequence[Node | _Enclosed | None]) -> Node:
    pending = [term for term in terms if term is not None]
    if len(pending) > 1 and _is_infix(pending[-1]):
        raise unsupported(f"{_label(pending[-1])} with nothing on its right")
    result = _node(pending.pop())
    while pending:
        function = pending.pop()
        if not _is_infix(function):
            result = applied(_node(function), [result])
        elif pending and not _is_infix(pending[-1]):
            result = applied(_node(function), [_node(pending.pop()), result])
        else:
            result = applied(_node(function), [result])
    return result


def _label(term: Node | _Enclosed) -> str:
    return term.name if isinstance(term, Name) else "a function"


def _complete(items: Sequence[Node | None]) -> list[Node]:
    if any(item is None for item in items):
        raise unsupported("a projection, or a list with an item left out,")
    return [item for item in items if item is not None]


def _limit_and_order(items: Sequence[Node | None]) -> tuple[Node | None, tuple[str, bool] | None]:
    match _complete(items):
        case [*limit, Call("<" | ">" as way, (Name(column),))] if len(limit) < 2:
            return next(iter(limit), None), (column, way == ">")
        case [count]:
            return count, None
    raise unsupported("this limit", "write select[n], select[m n], select[>column] or select[n;<column]")


def _implicit_parameters(statements: Sequence[Phrase]) -> tuple[str, ...]:
    """As in q, `x`, `y` and `z` count in a query's from phrase, but not in its others."""
    count, pending = 1, [statement.node for statement in statements]
    while pending:
        node = pending.pop()
        if isinstance(node, Name) and node.name in _IMPLICIT:
            count = max(count, _IMPLICIT.index(node.name) + 1)
        pending.extend([node.table] if isinstance(node, Query) else children(node))
    return _IMPLICIT[:count]


@v_args(inline=True)
class _Builder(Transformer[Token, Any]):
    def start(self, statements: _Statements) -> Function:
        return Function((), _phrases(statements))

    def reassignment(self, name: Token, node: Node) -> _Reassignment:
        return _Reassignment(Phrase(str(name), node))

    def phrase(self, name: Token | None, node: Node) -> Phrase:
        return Phrase(str(name or ""), node)

    def expression(self, *terms: Node | _Enclosed | None) -> Node:
        BUDGET.get().check()
        return _fold(terms)

    def items(self, *items: Any) -> tuple[Any, ...]:
        return items

    statement = phrase
    phrase_body = source = expression
    phrases = statements = items

    def arguments(self, items: tuple[Node | None, ...]) -> tuple[Node | None, ...]:
        return items

    def numbers(self, token: Token) -> Node:
        return Const(literals.parse_numbers(token.value))

    def iso_date(self, token: Token) -> Node:
        raise QError(f"domain: write the date {token} as {token.replace('-', '.')}; q would subtract")

    def symbols(self, token: Token) -> Node:
        return Const(literals.parse_symbols(token.value))

    def string(self, token: Token) -> Node:
        return Const(literals.parse_string(token.value))

    def name(self, token: Token) -> Node:
        return Name(token.value)

    def word_where(self) -> Node:
        return Name("where")

    def comma(self) -> Node:
        return Name(",")

    def nil(self) -> Node:
        return Const(NIL)

    def parentheses(self, items: tuple[Node | None, ...]) -> _Enclosed:
        if len(items) == 1:
            return _Enclosed(items[0] or Const([]))
        return _Enclosed(call("enlist", *_complete(items)))

    def table(self, keys: _Statements, values: _Statements) -> Node:
        _check_local(keys + values)
        columns = named(_phrases(keys + values))
        names = Const(symbols(column.name for column in columns))
        return call(
            TABLE_LITERAL, names, Const(long(len(_phrases(keys)))), *(column.node for column in columns)
        )

    def function(self, signature: tuple[Node | None, ...] | None, statements: _Statements) -> Node:
        names = [item.name for item in signature or () if isinstance(item, Name)]
        if signature not in (None, (None,)) and len(names) != len(signature or ()):
            raise QError("parse: a lambda's parameters must be names")
        body = _phrases((*statements[:-1], statements[-1] or Phrase("", Const(NIL))))
        parameters = tuple(names) or _implicit_parameters(body)
        _check_local(statements, parameters)
        return Const(Parsed(function=Function(parameters, body)))

    def application(self, term: Node | _Enclosed, items: tuple[Node | None, ...]) -> Node:
        return applied(_node(term), [Const(NIL)] if items == (None,) else _complete(items))

    def iterator(self, term: Node | _Enclosed, token: Token) -> Node:
        raise unsupported(f"the iterator {token}", "% divides" if token == "/" else "")

    def query(
        self,
        template: Token,
        limit: tuple[Node | None, ...] | None,
        columns: tuple[Phrase, ...] | None,
        by: tuple[Phrase, ...] | None,
        table: Node,
        where: tuple[Phrase, ...] | None,
    ) -> Node:
        columns, by, where = columns or (), by or (), where or ()
        if any(clause.name for clause in where):
            raise unsupported("assignment in a where clause", "= compares")
        if limit and template != "select":
            raise unsupported(f"{template}[n]")
        is_distinct = False
        match columns:
            case [Phrase("", Call("distinct", (node,))), *rest] if template == "select" and not by:
                columns, is_distinct = (Phrase("", node), *rest), True
            case [Phrase("", Name("distinct"))] if template == "select" and not by:
                columns, is_distinct = (), True
        return Query(
            template.value,
            table,
            named(columns),
            named(by),
            tuple(clause.node for clause in where),
            is_distinct,
            *(_limit_and_order(limit) if limit else (None, None)),
            has_bare_column=len(columns) == 1 and not columns[0].name,
            has_bare_key=len(by) == 1 and not by[0].name,
        )


@cache
def _parser() -> Lark:
    terminals = {
        "NUMBERS.2": NUMBERS,
        "SYMBOLS": literals.SYMBOLS,
        "STRING": literals.STRING,
    }
    grammar = files(__package__).joinpath("grammar.lark").read_text()
    grammar += "".join(f"{name}: /{pattern}/\n" for name, pattern in terminals.items())
    return Lark(grammar, parser="lalr", lexer="basic", transformer=_Builder())


def parse(text: str) -> Function:
    if len(text) > MAX_TEXT_BYTES:
        raise LimitError(
            f"limit: the query's text is over {MAX_TEXT_BYTES:,} bytes. Pass long lists as arguments."
        )
    if text.startswith(("\\", "k)", "s)")):
        raise unsupported(printable(text.split()[0][:2]), _COMMAND_HINT)
    if _SQL.match(text):
        raise unsupported("SQL", "write q-sql, in lower case and with no *: select from trade where sym=`A")
    try:
        request: Any = _parser().parse(text)
    except UnexpectedInput as error:
        raise QError(f"parse: {_complaint(text, error)}") from None
    except DataError as error:
        raise error if isinstance(error, LimitError) else QError(f"parse: {error}") from None
    assert isinstance(request, Function)
    _check_depth([statement.node for statement in request.statements])
    return request


def _complaint(text: str, error: UnexpectedInput) -> str:
    if isinstance(error, UnexpectedToken) and error.token.type == "$END":
        missing = " A query needs `from`." if "FROM" in error.expected else ""
        return f"the text ends too soon.{missing}"
    at = error.pos_in_stream or 0
    if text[at] == ":":
        return f"the colon at character {at + 1} can only name a column, or start a statement"
    return f"cannot read the query from character {at + 1}: {printable(text[at : at + 30])}"


def _check_depth(nodes: list[Node]) -> None:
    for _ in range(MAX_DEPTH):
        nodes = [part for node in nodes for part in _parts(node)]
        if not nodes:
            return
    raise LimitError(f"limit: the query nests more than {MAX_DEPTH} deep")


def _parts(node: Node) -> Sequence[Node]:
    if isinstance(node, Query):
        return [node.table, *node.expressions, *filter(None, [node.limit])]
    if isinstance(node, Const) and isinstance(node.value, Parsed):
        return [statement.node for statement in node.value.function.statements]
    return children(node)
