"""The current rows of keyed tables, which ESP calls windows.

Read `window` first. Rows with opcodes go in, and the inserts, updates and deletes to be logged come out.
They are applied only after the log has taken them, so a window always equals a replay of its logged
changes. `snapshot` saves a window at the end of each day, and a start replays the logs from there.

The core's owner thread resolves and applies changes. The disk thread reads a window only while the core
is paused. Base data for a subscriber comes from a copy of the list of rows, which any thread may read.
"""
