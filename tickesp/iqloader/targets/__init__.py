"""The databases that the loader can archive into.

Start with `base.Target`, which creates tables, keeps checkpoints and applies a load as one transaction. It
moves a checkpoint only from where this loader left it, so two loaders cannot both archive a row. A subclass
says how to connect, and how to insert, update and delete the rows of a file. `duck` and `postgres` change
many rows in one statement through `arrays`. `odbc` serves any driver, with help from `mariadb`, and `iq` adds
SAP IQ's LOAD TABLE. `rounding` finds the values that an existing column would silently change.

A target serves one thread at a time.
"""
