"""kdb+ databases on disk, and the processes that serve them.

`format` knows the bytes of each file, and everything else is built on it. `write` replaces a date's
partition, and `intraday` appends to the day in progress; log recovery is the writer of both. `read` opens a
folder as tables that the query engine can scan, and `tools` checks, summarises and exports it. `process` is
DS_HDB and DS_IHDB: it answers queries from a `snapshot`, and takes a new one when it is told to reload.

q can load whatever is written here: our own files live in `retick$`, which q skips. Readers take no locks.
They see a partition whole, either before a swap or after it, and only the committed rows of an intraday date.
Writers keep each other out with file locks, so they may be in different processes.
`retick redate` also renames partitions, under the same locks.
"""
