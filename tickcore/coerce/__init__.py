"""Coerces updates to the columns of a schema, and old rows to a new schema.

A feed may send one row, a list of columns, a list of rows, dictionaries or a table. `updates.TableCoercer`,
the place to start, takes that data still encoded and appends it to a buffer for each column. A value changes
type only if nothing is lost. An update is appended whole or rejected whole, with a reason that can be put
into words. The tickerplant and the log reader use the same native `Coercer`, so they agree on what fits. A
coercer serves one thread at a time.

In the native code, `_coerce` decides the form of an update, `_cells` copies its values, `_convert` changes
their types, and `_table_buffers` owns the memory. `schema_changes` holds the rules by which every process
reads rows that were logged under an earlier schema.
"""
