"""Finds a day's logs and reads them into sorted runs.

`find_days` lists the logs, from a folder or through `streamer_client`, and gives a `day_logs.DayLogs` for
each date. For a process that stays up it keeps a `log_index`, and passes over the dates that are settled.
`replayer` reads those a block at a time, keeps the tables and syms that `selection` allows, passes
the rows through the user's logMsgFunct (`hooks`) and flushes them to the runs of `logrecovery.sort`. Beside
the rows it gives a `stats.ReplayStats`: the records read, the damage found, and the spans of sequence numbers
that each table covers. `kept_rows` brings in saved rows that the logs can no longer give.

Nothing here writes outside the scratch folder. A numbered row is taken once, even if several logs or a saved
copy hold it. Without a hook, two threads take alternate blocks, so that one decodes while the other sorts;
each stage has a lock, and blocks stay in log order. A hook is called only on the caller's thread.
"""
