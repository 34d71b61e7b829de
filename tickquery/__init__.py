"""q-sql over any table source, and the gateway.

`engine.evaluate` is the way in. It takes a client's message and some named tables, and gives a q value or
raises an error that starts with q's word for it. Text is parsed by `parse` and evaluated by `execute`. A
query on a stored table goes to `plan`, which runs as much as it can beside the data, a block at a time.
`qsql` runs a query on rows in memory, and `builtins` holds q's functions. The RDB, the HDB and logs supply
their tables by implementing `source.TableSource`.

A query never changes a stored table. It blocks the thread that calls it, and any number may run at once. Each
has a `budget` of time, which it checks between operations, and of memory, which `_allocator` charges as NumPy
and Python take it. Only a library with an allocator of its own must be called through `Budget.outside`.
`server` runs queries for a process's clients, and `gateway` spreads one over several processes.
"""
