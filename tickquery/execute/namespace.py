"""The names that a request can use besides columns and its own variables."""

from __future__ import annotations

import time
from collections.abc import Mapping

from tickcore.q.qtypes import EPOCH_UNIX_NS, QType
from tickcore.q.values import Atom, Lambda, Value, symbol, vector
from tickquery.budget import BUDGET
from tickquery.builtins.casts import cast_value
from tickquery.errors import unsupported
from tickquery.parse.ast import KEYWORDS
from tickquery.plan.fragment import Stored
from tickquery.source import DATE

_NOW = {"p": "timestamp", "d": "date", "n": "timespan", "t": "time", "z": "datetime"}
"""`.z.p` and its kin are in UTC, and their capitals in local time."""


class Namespace:
    """The clock is read once, so that every mention of it in a request agrees."""

    def __init__(self, tables: Mapping[str, Stored]) -> None:
        self.tables = tables
        self._now_ns = BUDGET.get().clock.now_ns()

    def look_up(self, name: str) -> Value | Stored | None:
        if name in self.tables:
            return self.tables[name]
        if name in KEYWORDS:
            return Lambda(name)
        if name.startswith(".z.") and name[3:].lower() in _NOW:
            offset_s = time.localtime(self._now_ns // 10**9).tm_gmtoff if name[3:].isupper() else 0
            now = Atom(QType.TIMESTAMP, self._now_ns - EPOCH_UNIX_NS + offset_s * 10**9)
            return cast_value(symbol(_NOW[name[3:].lower()]), now)
        if name in (DATE, ".Q.pv"):
            partitioned = [table.dates for table in self.tables.values() if table.dates is not None]
            return (
                vector(QType.DATE, sorted({x for dates in partitioned for x in dates}))
                if partitioned
                else None
            )
        if name.startswith("."):
            raise unsupported(name[:100])
        return None
