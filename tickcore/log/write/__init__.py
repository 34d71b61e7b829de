"""Appends records to a log, and keeps its sidecar in step.

Start with `writer.LogWriter`. `append` hands whole records to the operating system, or logs none of them.
`sync` makes them durable, and only then writes their entries to the sidecar, so a sidecar may lag its log but
does not run ahead. One thread appends, while any may sync. Once a sync has failed, every later one fails,
since the kernel may have dropped the pages. `seal` marks a log complete.

When a log exists already, `reopen` first brings its sidecar up to date and moves any torn tail to a file
beside it, so that new records follow whole ones.
"""
