"""The command-line tools of Sybase ESP, as clients of a tickerplant.

`playback` publishes a file, a log or a query's result, and converts between those formats. `subscribe` prints
streams as text. `iqloader` archives them into a SQL database. The tools do not import each other. They use
ESP's words: a stream is a table, a window is a keyed table, and a record is a row with an opcode such as
insert or delete.

The other modules are shared. `server` finds the tickerplant and logs in. `text` reads and writes ESP's XML
and delimited text, and `records` holds what was read. `recording` is a log with arrival times, which
`subscribe` writes and `playback` plays, and `odbc` opens connections for playback and the loader.
"""
