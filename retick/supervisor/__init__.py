"""Runs every parameter file in a folder as one system: `retick init`, `up`, `down`, `status` and `redate`.

`system` reads the folder. `supervise` starts a `child` for each file, restarts those that die, and stops
them in the reverse order; read it first. Other commands reach the supervisor only through the `run` folder
(`control`). `status` joins its view of each process to that process's own, and `status_table` prints them.
`scaffold` writes a new folder, and `redate` repairs a stopped system whose clock ran ahead.

A folder has at most one supervisor, and its children get SIGTERM if it dies. The supervisor has one thread,
which sleeps on one pipe that both signals and `retick down` write to.
"""
