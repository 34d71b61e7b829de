"""A tickerplant's clients: `publisher` sends it rows, and `subscriber` turns its stream into events.

Read `subscriber` first. It connects, finds out what kind of tickerplant answers, and connects again whenever
the link drops. `retick_stream` follows our own tickerplant, which numbers the rows and replays its logs for
us. `kdb_tick_stream` follows kdb+tick as `r.q` does: it calls `.u.sub`, counts the rows itself, and reads
those that it missed from the log file (`kdb_tick_log`). Both give the events of `tickcore.protocol.events`.

Each table's rows come once and in order, across reconnections, unless a `Rewind`, `Lost` or `Gap` says
otherwise. A subscriber's position is just past the last event that it gave. Everything here blocks, and
belongs to the thread that iterates the subscriber; only `close` may be called from another.
"""
