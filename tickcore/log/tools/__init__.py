"""What `retick log` does: check, show or repair a log, or draft its schema.

`inspection` checks a log, lists its records or writes a clean copy. `infer_schema` replays logs against a
draft schema and widens the draft by what it rejects. Both use the same `LogReader` as a recovery, on the
caller's thread, so they find what a recovery would. Neither changes the log.
"""
