"""Answers `.u.sub`, and all else that q, PyKX and TorQ subscribers ask. Requests are matched, never run."""

import asyncio
from dataclasses import replace
from pathlib import Path

from tickcore.errors import QError
from tickcore.ipc.auth.users import Right
from tickcore.ipc.server.connection import Connection
from tickcore.ipc.server.dispatch import Calls, Handler
from tickcore.q.qtypes import Attribute, QType
from tickcore.q.values import (
    NIL,
    Atom,
    Dictionary,
    Nested,
    Symbols,
    Table,
    Value,
    Vector,
    date,
    from_name,
    long,
    symbol,
    symbols,
    text_of,
    vector,
)
from tickerplant.commit_loop import CommitLoop
from tickerplant.core import TickerplantCore
from tickerplant.logs.log_set import LogPosition
from tickerplant.pubsub import torq
from tickerplant.pubsub.fanout import Fanout
from tickerplant.pubsub.subscriber import KdbTickLink, RetickLink, SubscriberKind

_ALL = symbol("")
_TORQ_STANDARD = (
    "{`schemalist`logfilelist`rowcounts`date!(.u.sub\\:[x;y];enlist(.u`i`L);(.u `icounts);(.u `d))}"
)
_WHOLE_FILE = Atom(QType.LONG, QType.LONG.infinity)


class KdbTickCalls:
    def __init__(self, core: TickerplantCore, commit_loop: CommitLoop, fanout: Fanout) -> None:
        self._commit_loop, self._core, self._fanout = commit_loop, core, fanout

    def mount(self, calls: Calls) -> None:
        log_end, tables = self._commit_loop.published_position, symbols(self._core.schema)
        handlers: dict[str, Handler] = {
            ".u.sub": self._u_sub,
            ".u.t": lambda _: tables,
            ".u.w": lambda _: self._subscriptions(),
            ".u.d": lambda _: date(log_end().day),
            ".u.i": lambda _: _one_or_all(vector(QType.LONG, list(log_end().record_counts.values()))),
            ".u.L": lambda _: _one_or_all(symbols(f":{path}" for path in log_end().record_counts)),
            "`.u `i`L": lambda _: self._log_position(list(self._core.schema)),
            ".u `i`L": lambda _: self._log_position(list(self._core.schema)),
            "(.u.sub[`;`];`.u `i`L)": self._sub_with_log,
            '(.u.sub[`;`];$[`m in key`.u;(`.u `m)"`.u `i`L";`.u `i`L])': self._sub_with_log,
            "{((.u.sub[;`] each .u.t); `.u `i`L)}": self._sub_with_log,
            "{.u.regShed[]; ((.u.sub[;`] each .u.t); `.u `i`L)}": self._sub_with_log,
            "{(.u.sub[;`]each x;`.u `i`L)}": self._sub_each_with_log,
            "{@[value;`tptype;`standard]}": lambda _: symbol(
                "segmented" if self._core.interval_tables else "standard"
            ),
            "{key `.u.w}": lambda _: tables,
            _TORQ_STANDARD: self._standard_details,
            "tablelist": lambda _: tables,
            "subdetails": self._segmented_details,
            ".ps.subtable": self._sub_by_text,
            ".ps.subtablefiltered": self._sub_by_query,
        }
        for name, handler in handlers.items():
            calls.add(name, Right.SUBSCRIBE, handler)

    def _tables(self, value: Value) -> list[str]:
        names = _names(value, "tables")
        for name in names:
            if name not in self._core.schema:
                raise QError(name)
        return names or list(self._core.schema)

    def _u_sub(self, connection: Connection, tables: Value, syms: Value) -> Value:
        pairs = self._subscribe(connection, self._tables(tables), syms)
        return pairs[0] if text_of(tables) else pairs

    def _subscribe(
        self,
        connection: Connection,
        tables: list[str],
        syms: Value,
        kind: SubscriberKind = SubscriberKind.KDB,
        query: str = "",
    ) -> list[Value]:
        names = frozenset(map(from_name, _names(syms, "syms")))
        # As in kdb+tick, the null symbol asks for every sym, and an empty list for none.
        wanted = names if names or (isinstance(syms, Symbols | list) and not len(syms)) else None
        self._fanout.flush()
        subscriber = self._fanout.subscribers.get(connection)
        if subscriber is None:
            subscriber = KdbTickLink(connection, kind, self._core.parameters)
            self._fanout.add(subscriber)
        elif isinstance(subscriber, RetickLink):
            raise QError("this connection already has a subscription. Open another.")
        elif kind is SubscriberKind.TORQ:
            subscriber.kind = kind
        subscriber.wanted |= dict.fromkeys(tables, wanted)
        subscriber.queries = {
            table: text for table, text in subscriber.queries.items() if table not in tables
        }
        subscriber.queries |= dict.fromkeys(tables, query) if query else {}
        self._fanout.attach(subscriber)
        return [[symbol(table), self._empty(table)] for table in tables]

    def _empty(self, table: str) -> Table:
        """r.q finds its tables by the `g#` on sym."""
        columns = self._core.logged_schema[table].empty().columns
        if isinstance(sym := columns.get("sym"), Symbols):
            columns["sym"] = replace(sym, attribute=Attribute.GROUPED)
        return Table(columns)

    def _sub_with_log(self, connection: Connection) -> Value:
        tables = list(self._core.schema)
        position = self._log_position(tables)
        return [self._subscribe(connection, tables, _ALL), position]

    def _sub_each_with_log(self, connection: Connection, tables: Value) -> Value:
        position = self._log_position(self._tables(tables))
        return [self._u_sub(connection, tables, _ALL), position]

    def _log_position(self, tables: list[str]) -> Value:
        log_end = self._commit_loop.published_position()
        if set(tables) & set(self._core.interval_tables):
            raise QError(
                "this tickerplant writes interval logs, and this request can replay only one file. Subscribe "
                "with Retick's RDB or TorQ's, or leave intradayTables blank to get one daily log."
            )
        path, record_count = next(iter(log_end.record_counts.items()))
        return [long(record_count), _file(path)]

    def _subscriptions(self) -> Value:
        listed: dict[str, list[Value]] = {table: [] for table in self._core.schema}
        for connection, subscriber in self._fanout.subscribers.items():
            for table, syms in subscriber.wanted.items():
                listed[table].append(
                    [Atom(QType.INT, connection.handle), _ALL if syms is None else symbols(sorted(syms))]
                )
        return Dictionary(symbols(listed), list(listed.values()))

    def _standard_details(self, connection: Connection, tables: Value, syms: Value) -> Value:
        names = self._tables(tables)
        logs = [self._log_position(names)]
        return _details(
            self._subscribe(connection, names, syms), logs, names, self._commit_loop.published_position()
        )

    def _segmented_details(self, connection: Connection, tables: Value, syms: Value) -> Value:
        names, log_end = self._tables(tables), self._commit_loop.published_position()
        logs: list[Value] = [
            [long(record_count) if path in log_end.open_sizes else _WHOLE_FILE, _file(path)]
            for path, record_count in log_end.record_counts.items()
        ]
        schemas = self._subscribe(connection, names, syms, SubscriberKind.TORQ)
        return _details(schemas, logs, names, log_end, logdir=symbol(str(self._core.log_series.folder)))

    def _sub_by_text(self, connection: Connection, table: Value, syms: Value) -> Value:
        listed = symbols(name.strip() for name in (text_of(syms) or "").split(","))
        pairs = self._subscribe(connection, self._tables(table), listed, self._text_kind())
        return pairs[0] if text_of(table) else pairs

    def _text_kind(self) -> SubscriberKind:
        return SubscriberKind.TORQ if self._core.interval_tables else SubscriberKind.KDB

    async def _sub_by_query(
        self, connection: Connection, table: Value, filters: Value, columns: Value
    ) -> Value:
        name, *others = self._tables(table)
        if others:
            raise QError("type: a filtered subscription is to one table")
        query = torq.filter_query(text_of(filters) or "", text_of(columns) or "")
        await asyncio.to_thread(torq.run_filter, query, self._empty(name))
        return self._subscribe(connection, [name], _ALL, self._text_kind(), query)[0]


def _names(value: Value, what: str) -> list[str]:
    """One name or a list, as symbols or strings. The null symbol stands for all, and gives none."""
    items = list(value) if isinstance(value, Symbols | Nested | list) else [value]
    names = ["" if item == NIL else text_of(item) for item in items]
    if None in names:
        raise QError(f"type: {what} must be a symbol or a list of symbols")
    return [name for name in names if name]


def _one_or_all(values: Symbols | Vector) -> Value:
    """With interval logs there is one item a log, so that nobody can take one log for the day."""
    return values[0] if len(values) == 1 else values


def _file(path: Path) -> Atom:
    return symbol(f":{path}")


def _details(
    schemas: list[Value], logs: list[Value], tables: list[str], log_end: LogPosition, **more: Value
) -> Dictionary:
    counts = [log_end.sequences[table] - log_end.days[log_end.day].get(table, 0) for table in tables]
    fields: dict[str, Value] = {
        "schemalist": schemas,
        "logfilelist": logs,
        "rowcounts": Dictionary(symbols(tables), vector(QType.LONG, counts)),
        "date": date(log_end.day),
        **more,
    }
    return Dictionary(symbols(fields), list(fields.values()))
