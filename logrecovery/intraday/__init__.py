"""Intraday mode: saves each interval log once it is closed, and merges them at end of day.

`steps.Intraday.step` does one piece of work each time it is called, and is the place to start. `commit`
replays one interval log and appends its rows to the intraday directory, which is partitioned by sym.
`interval_record` and `firsts` are what is noted with each commit. When the day has ended, `eod_merge` reads
the committed rows back in sym order, and hands them to the same writedown as end-of-day mode, so both modes
make the same partition. If a commit fails then, the day is saved without it, from the logs.

Each step decides from the disk, so a restart needs nothing special. If the committed rows are not the start
of what the logs would give, as when a log comes late, the day is rebuilt from the logs; rows that the logs
cannot give again are never deleted for a rebuild. A date's intraday data outlives its merge, until the
watcher has seen the HDBs reload. One thread calls the steps, and a file lock on the date guards each commit.
"""
