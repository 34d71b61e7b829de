"""Where the records of a playback or a conversion come from.

`connection` parses a `-C` string and opens what it names: XML or delimited text in `texts`, a tickerplant log
or a recording in `logs`, or an ODBC or kdb+ query in `databases`. Each becomes a `source.Source`, which is
the place to start. Its batches are in the source's order and already have the schema's types, and a record
that cannot be used travels in its batch as a `BadRecord`.

A source reads a few batches ahead on a thread of its own. If that thread fails, the consumer gets the error
after the batches that came before it.
"""
