"""What `import retick` offers, for notebooks and scripts.

`database` is `retick.open` and `log` is `retick.open_log`. Each gives a `dataset.Dataset`, the place to
start: named tables that can be queried in q-sql. Indexing it gives a `table.TableView`, which reads into
Arrow, scans as a Polars frame through `lazy`, or draws through `plots`. Reads and scans both take their rows
from `rows`. `recovery` is `retick.recover`, and `client` is `retick.connect`.

`arguments` accepts paths, dates and times as people type them, `convert` hands results to pandas and PyKX,
and `pages` is what Jupyter shows. Opening and reading write nothing, and a database's views follow it as
recoveries replace its partitions. Calls block until they are done. Polars and Matplotlib are imported only by
the calls that need them.
"""
