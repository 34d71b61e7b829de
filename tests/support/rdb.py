"""An RDB's state with no sockets, and the events that start it."""

from rdb.database import RdbState
from tests.support.databases import DAY, trades
from tickcore.log.sequences import Lineage
from tickcore.protocol import events
from tickcore.q.schema import TableSchema


def connected(sample, role="primary", position=0, days=None):
    schema = {"trade": TableSchema.of("trade", sample)}
    tp = events.TickerplantInfo("tp", role, schema, DAY)
    outline = outline_of(days or {DAY: {}}, position) if role == "primary" else None
    return events.Connected("tp", tp, events.Position({"trade": position}, day=DAY), outline)


def outline_of(days, end, lineage=None, **more):
    return events.Outline("primary", "epoch", lineage or Lineage(), days, {"trade": end}, **more)


def started(syms=(), sample=None, ask=lambda since: outline_of({since: {}}, 0), **tp):
    rdb = RdbState(events.Request(syms=syms), ask)
    rdb.apply(connected(sample or trades("A"), **tp))
    rdb.apply(events.CaughtUp())
    return rdb
