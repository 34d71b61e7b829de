"""The intraday directory: the day so far, in integer partitions by sym.

A sym's partition is its position in the date's `sym`, modulo a count that is chosen to bound the files.

`writer.IntradayWriter` takes one interval log's rows at a time. `appender` adds them to the ends of the
column files, and a commit syncs them and then replaces the `manifest`, which counts each partition's rows.
`reader` gives those rows back in sym order, for queries and for the end-of-day merge. Each commit leaves a
sorted run in each partition, and `order` plans their merge in batches that are bounded in rows and in bytes.

The manifest alone says what is data. Files may be longer than it says: readers ignore the excess, and the
next writer cuts it off. Committed rows are never rewritten, so readers need no lock. A writer holds its
date's lock, and is used by one thread.
"""
