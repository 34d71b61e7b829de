"""Turns what a feed sent into chunks: whole log records, checked against the schema and stamped with a time.

Read `validation` first. Its `Validator` tries `_intake`, which copies updates of exactly the schema's
types without making a Python object for any row, and then `_converter`, which coerces the others. Its
`Encoder` makes chunks of rows that are known to fit. `_chunks` defines a chunk, and the views that turn
one into messages for subscribers.

Rows keep the order in which they came, across tables too. Nothing here does I/O. A validator, an encoder
or a view has buffers of its own, so it serves one thread at a time. A chunk never changes.
"""
