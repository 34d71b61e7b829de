"""q's parse trees, and the functional forms `?[t;c;b;a]` and `![t;c;b;a]` that are made of them."""

from collections.abc import Sequence

from tickcore.errors import LimitError, QError
from tickcore.q.qtypes import QType
from tickcore.q.values import (
    NIL,
    Atom,
    Derived,
    Dictionary,
    Lambda,
    Nested,
    Primitive,
    Symbols,
    Value,
    symbol,
    symbols,
    to_name,
)
from tickquery.budget import MAX_DEPTH
from tickquery.builtins.lists import length
from tickquery.builtins.operands import LISTS, as_list, as_names, watched
from tickquery.errors import unsupported, wrong_length, wrong_type
from tickquery.parse.ast import Call, Const, Name, Node, Phrase, Query, applied, named

_UNARY = """
    :: flip neg first reciprocal where reverse null group iasc idesc string enlist count floor not key
    distinct type value read0 read1 2:: avg last sum prd min max exit getenv abs sqrt log exp sin asin cos
    acos tan atan enlist var dev hopen
"""
_BINARY = """
    : + - * % & | ^ = < > $ , # _ ~ ! ? @ . 0: 1: 2: in within like bin ss insert wsum wavg div xexp
    setenv binr cov cor
"""
_PRIMITIVES = {101: _UNARY.split(), 102: _BINARY.split(), 103: ["'", "/", "\\", "':", "/:", "\\:"]}
"""q's built-in functions by type, in the order of their numbers on the wire."""

_COMPOSITION, _OVER, _SCAN, _PRIOR = 105, 107, 108, 109
_DERIVED = {
    (_COMPOSITION, "not", "<"): ">=",
    (_COMPOSITION, "not", ">"): "<=",
    (_COMPOSITION, "not", "="): "<>",
    (_OVER, ","): "raze",
    (_SCAN, "+"): "sums",
    (_SCAN, "*"): "prds",
    (_SCAN, "&"): "mins",
    (_SCAN, "|"): "maxs",
    (_SCAN, "^"): "fills",
    (_PRIOR, "-"): "deltas",
    (_PRIOR, "%"): "ratios",
    (_PRIOR, ":"): "prev",
}
_SENT_AS_K = {
    'k){x*y div x:$[16h=abs[@x];"j"$x;x]}': "xbar",
    "k){x-y*x div y}": "mod",
    "k){avg x(<x)@_.5*-1 0+#x,:()}": "med",
    "k){$[(#x 1)=#y;@[(#y)#x[0]0#x 1;g;:;x[0]'x[1]g:.=y];'`length]}": "fby",
}
"""q sends these keywords as the text of their definitions."""

FUNCTION_TYPES = (Lambda, Primitive, Derived)


def function_of(value: Lambda | Primitive | Derived) -> Lambda:
    """Any function from the wire, as a lambda or as the name of one of q's own."""
    match value:
        case Lambda(source):
            return Lambda(_SENT_AS_K[source]) if source in _SENT_AS_K else value
        case Primitive(type_code, number) if number < len(_PRIMITIVES.get(type_code, ())):
            return Lambda(_PRIMITIVES[type_code][number])
        case Derived(type_code, parts) if all(isinstance(part, Primitive) for part in parts):
            names = [function_of(part).source for part in parts if isinstance(part, Primitive)]
            if verb := _DERIVED.get((type_code, *names)):
                return Lambda(verb)
    raise unsupported("this projection, composition or iterator")


def node_of(tree: Value, depth: int = 0) -> Node:
    """A symbol is a name, a list of one quotes its item, and a longer list is a call."""
    if depth > MAX_DEPTH:
        raise LimitError(f"limit: the query nests more than {MAX_DEPTH} deep")
    if isinstance(tree, Atom) and tree.qtype is QType.SYMBOL:
        return Name(to_name(tree.value))
    if isinstance(tree, FUNCTION_TYPES) and tree != NIL:
        return Const(function_of(tree))
    if not isinstance(tree, Symbols | Nested | list) or not len(tree):
        return Const(tree)
    if len(tree) == 1:
        return Const(tree[0])
    if isinstance(tree, list) and tree[0] == Primitive(103, 0) and len(tree) == 3:
        return Const(function_of(Derived(_COMPOSITION, tree[1:])))
    function, *arguments = (node_of(tree[at], depth + 1) for at in watched(range(len(tree))))
    return applied(function, arguments)


def tree_of(node: Node) -> Value:
    match node:
        case Name(name):
            return symbol(name)
        case Const(Atom(QType.SYMBOL, name)):
            return symbols([name])
        case Const(value):
            return [value] if isinstance(value, Symbols | Nested | list) else value
        case Call(function, arguments):
            return [
                Lambda(function) if isinstance(function, str) else tree_of(function),
                *map(tree_of, arguments),
            ]
    raise unsupported("parse of a whole query")


def nodes_of(trees: Value) -> tuple[Node, ...]:
    return tuple(node_of(tree) for tree in (trees if isinstance(trees, list) else as_list("?", trees)))


def phrases_of(value: Value) -> tuple[Phrase, ...]:
    if not isinstance(value, Dictionary) or not isinstance(value.values, LISTS):
        raise wrong_type("a functional query, which needs a dictionary of columns,", value)
    names, nodes = as_names("?", value.keys), nodes_of(value.values)
    if len(names) != len(nodes):
        raise wrong_length("the names and expressions", len(names), len(nodes))
    return named(map(Phrase, names, nodes))


def tree_dictionary(phrases: Sequence[Phrase]) -> Dictionary:
    return Dictionary(
        symbols(phrase.name for phrase in phrases), [tree_of(phrase.node) for phrase in phrases]
    )


def _is_empty(value: Value) -> bool:
    return length(value) == 0


def _phrases(value: Value) -> tuple[tuple[Phrase, ...], bool]:
    """Phrases, and whether they are one bare expression."""
    if _is_empty(value):
        return (), False
    if isinstance(value, Dictionary):
        return phrases_of(value), False
    return named([Phrase("", node_of(value))]), True


def _order(tree: Value) -> tuple[str, bool]:
    match node_of(tree):
        case Call("<" | ">" | "iasc" | "idesc" as way, (Name(column),)):
            return column, way in (">", "idesc")
    raise unsupported("this order", "write (iasc;`column) or (idesc;`column)")


def functional_query(verb: str, table: Node, arguments: Sequence[Value]) -> Query:
    """`arguments` are those after the table."""
    if len(arguments) > (5 if verb == "?" else 3):
        raise QError(f"rank: {verb} has too many arguments")
    clauses, grouping, selection, *limits = arguments
    where = nodes_of(clauses)
    is_flag = isinstance(grouping, Atom) and grouping.qtype is QType.BOOLEAN
    by, has_bare_key = ((), False) if is_flag else _phrases(grouping)
    if verb == "!" and isinstance(selection, Dictionary):
        return Query("update", table, phrases_of(selection), by, where)
    if verb == "!":
        return Query("delete", table, tuple(Phrase(x, Name(x)) for x in as_names("!", selection)), by, where)
    columns, has_bare_column = _phrases(selection)
    if is_flag and has_bare_column:
        raise wrong_type("?, whose columns must be a dictionary after 0b,", selection)
    is_select = is_flag or (isinstance(grouping, Dictionary) and not has_bare_column)
    if limits and not is_select:
        raise unsupported("a limit on exec")
    return Query(
        "select" if is_select else "exec",
        table,
        columns,
        by,
        where,
        is_distinct=isinstance(grouping, Atom) and is_flag and bool(grouping.value),
        limit=Const(limits[0]) if limits else None,
        order=_order(limits[1]) if len(limits) == 2 else None,
        has_bare_column=has_bare_column,
        has_bare_key=has_bare_key,
    )
