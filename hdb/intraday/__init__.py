"""The intraday directory: the day so far, with one integer partition for each sym.

`writer.IntradayWriter` takes one interval log's rows at a time. `appender` adds them to the ends of the
column files, and a commit syncs them and then replaces the `manifest`, which counts each partition's rows.
`reader` gives those rows back in sym order, for queries and for the end-of-day merge.

The manifest alone says what is data. Files may be longer than it says: readers ignore the excess, and the
next writer cuts it off. Committed rows are never rewritten, so readers need no lock. A writer holds its
date's lock, and is used by one thread.
"""
