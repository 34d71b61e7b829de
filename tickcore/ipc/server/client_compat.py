"""What PyKX and qStudio send round a user's request: start-up probes, and wrappers that trap errors."""

from __future__ import annotations

import asyncio
import inspect
import re
from collections.abc import Callable
from functools import partial
from typing import Any

from tickcore.errors import QError, RetickError
from tickcore.ipc.auth.users import Right
from tickcore.ipc.frames import Encoded
from tickcore.ipc.server.connection import Connection
from tickcore.ipc.server.dispatch import Calls
from tickcore.ipc.server.replies import Result
from tickcore.q import wire
from tickcore.q.values import NIL, Value, boolean, string, symbol, symbols, text_of
from tickcore.text.literals import STRING, parse_string

PYKX_PROBE = 'k){x:. x;$[99h<@x;:`$"_pykx_fn_marker";99h~@x;if[` in!x;if[(::)~x`;:`$"_pykx_ctx_marker"]]]x}'
PYKX_SQL_PROBE = "@[{2<count .s};(::);{0b}]"
PYKX_DEBUG = '{[pykxquery] .Q.trp[{[x] (0b; value x)}; pykxquery;{(1b;"backtrace:\n",.Q.sbt y;x)}]}'

_QSTUDIO = re.compile(
    r"\{v:\$\[`trp in key \.Q;.{0,300}?a:(?P<limit>\d{1,19}|0W)j>.{0,100}?\.Q\.s v 1\)\}\s*"
    + f"({STRING})\\s*",
    re.DOTALL,
)
_Wrap = Callable[["Value | RetickError"], Value]


def mount(calls: Calls) -> None:
    calls.add("", Right.NONE, lambda _: None)
    calls.add(PYKX_PROBE, Right.NONE, partial(_probe, calls))
    calls.add(PYKX_SQL_PROBE, Right.NONE, lambda _: boolean(False))
    calls.add(PYKX_DEBUG, Right.NONE, lambda link, request: _wrapped(calls, link, request, _for_pykx))
    calls.add_matcher(partial(_namespace_keys, calls))
    calls.add_matcher(partial(_qstudio, calls))


def _members(calls: Calls, namespace: str) -> list[str]:
    prefix = f"{namespace}."
    return sorted({name[len(prefix) :].split(".")[0] for name in calls.names if name.startswith(prefix)})


def _probe(calls: Calls, connection: Connection, target: Value) -> Result:
    """Says whether a name is a namespace or a function, or gives its value. It never runs a function."""
    name = text_of(target) or ""
    if name == ".q" or _members(calls, name):
        return symbol("_pykx_ctx_marker")
    if name in calls.names and not calls.is_variable(name):
        return symbol("_pykx_fn_marker")
    if calls.is_variable(name) or name in calls.table_names():
        return calls.answer(connection, string(name))
    raise QError(name[:200])


def _namespace_keys(calls: Calls, connection: Connection, request: Value) -> Result:
    if not (isinstance(request, list) and len(request) == 2 and text_of(request[0]) == "key"):
        return None
    name = text_of(request[1]) or ""
    members = _members(calls, name)
    return symbols(["", *members]) if members or name == ".q" else None


def _qstudio(calls: Calls, connection: Connection, request: Value) -> Result:
    found = _QSTUDIO.fullmatch(text_of(request) or "")
    if found is None:
        return None
    limit_bytes = float("inf") if found["limit"] == "0W" else int(found["limit"])
    return _wrapped(calls, connection, parse_string(found[2]), partial(_for_qstudio, limit_bytes))


async def _wrapped(calls: Calls, connection: Connection, request: Value, wrap: _Wrap) -> Encoded:
    outcome: Any
    try:
        outcome = calls.answer(connection, request)
        if inspect.isawaitable(outcome):
            outcome = await asyncio.shield(outcome)
    except RetickError as error:
        if not connection.is_sync:
            raise
        outcome = error

    def encode() -> Encoded:
        value = wire.decode(outcome.body) if isinstance(outcome, Encoded) else outcome
        return Encoded(wire.encode(wrap(NIL if value is None else value)))

    return await asyncio.to_thread(encode)


def _for_pykx(outcome: Value | RetickError) -> Value:
    if isinstance(outcome, RetickError):
        return [boolean(True), string("backtrace:\n"), string(str(outcome))]
    return [boolean(False), outcome]


def _for_qstudio(limit_bytes: float, outcome: Value | RetickError) -> Value:
    from tickcore.text.display import render

    failed = isinstance(outcome, RetickError)
    shown = string(str(outcome)) if isinstance(outcome, RetickError) else outcome
    result: list[Value] = [[boolean(not failed), symbol("")], shown, *([string("")] if failed else [])]
    fits = len(wire.encode(result)) < limit_bytes
    return [boolean(fits), result if fits else boolean(False), string(render(shown) + "\n")]
