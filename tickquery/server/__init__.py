"""What the RDB, the intraday HDB and the HDB share: answering queries over IPC.

`tier` makes a service of anything that can say which rows it has and show them as tables. It answers
`.retick.holdings`, `.retick.query` and plain q-sql. `runner`, which the gateway uses too, runs each query on
a pool of threads, within limits of time and size. Queries that loop in the interpreter take `turns`.

A query that names parts is answered from exactly those rows, or fails with StaleRouteError. A connection
runs one query at a time, which is cancelled if the client leaves. The event loop's thread owns the runner;
queries call a `Tier` from many threads at once.
"""
