"""The one reader and one writer of tickerplant logs and their sidecars.

A log is kdb+'s own format, which `records` describes: a header, then encoded `(upd; table; data)` calls with
no lengths or checksums between them. What that format cannot hold goes in a `sidecar` file: the schema,
checksums, sequence numbers and a seal. A log can be read without one, as kdb+'s must be. `sequences` says
when two logged rows are the same row, and `names` finds logs and puts them in order.

`write` appends records. `read` turns a log into blocks of columns, with `decode` as its inner loop, and
reports whatever was not a good record as one of the `findings`. `tools` is behind `retick log`. Start with
`read.reader` or `write.writer`.
"""
