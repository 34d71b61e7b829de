"""Turns a buffer of log records into columns. It does no I/O.

Start with `decoder.Decoder`. It drives the native scanner in `_scan`, which walks the records and hands each
update to `tickcore.coerce`. The scanner counts rows, notes the records that it rejects, and stops at any
doubt about where a record ends; `tickcore.log.read` then decides what is damage. `_frames` recognises the
start of a record, and `_row_batches` is the fast path for many one-row records of one table. `infer_columns`
reads a table's columns off its updates when no schema has it.

Sequence numbers count a table's rows before any filter. A decoder serves one thread at a time, but a
`blocks.Block` owns its memory and may go to another.
"""
