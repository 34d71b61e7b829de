"""What a query takes from the system: greedy ones beside their limit, and scans of long strings.

Each query runs in a process of its own, whose peak is compared with that of one that asks for nothing.
"""

import datetime
import sys
from pathlib import Path

import numpy as np

from hdb.format.manifest import Origin
from hdb.write.store import Store
from scripts.benchmarks.harness import Bench
from tests.support.databases import write_table
from tickcore.q.qtypes import QType
from tickcore.q.values import Nested, Symbols, Table, Vector

LIMIT_MB = 200
STRING_ROWS = 10_000
STRING_BYTES = 10_000

_ASK = """
import sys
from pathlib import Path
import polars
from hdb.read.database import Database
from tickcore.errors import LimitError
from tickquery.budget import Budget, Limits
from tickquery.engine import query

text, root, limit_mb = sys.argv[1:]
try:
    query(text, Database(Path(root)), budget=Budget(Limits(max_memory_bytes=int(limit_mb) * 10**6)))
except LimitError as error:
    sys.exit(0 if int(limit_mb) and "wsfull" in str(error) else str(error))
sys.exit("the query was not refused" if int(limit_mb) else 0)
"""


def _numbered(form: str, separator: str = ",") -> str:
    return separator.join(form.format(at) for at in range(2000))


_ROWS = "t:([]a:til 1000000);"
GREEDY = {
    "til each": "count til each 100000#100000",
    "2,000 variables": _numbered("v{}:til 1000000", ";") + ";1",
    "2,000 columns": f"{_ROWS}count select {_numbered('c{0}:a+{0}')} from t",
    "2,000 aggregates": f"{_ROWS}count select {_numbered('c{0}:max a+{0}')} by a from t",
    "a select under each": _ROWS + "count {select from t where a>x} each til 2000",
    "2,000 results from Polars": "a:til 1000000;" + _numbered("v{}:maxs a", ";") + ";1",
    "strings": 'count string 100000#`$100000#"a"',
}
SCANS = [
    "select[1] from t",
    "select[-1] from t",
    "select from t where 0=n mod 5000",
    "select last text by sym from t",
]


def _save(root: Path, row_count: int) -> None:
    text = Vector(QType.CHAR, np.full(row_count * STRING_BYTES, ord("a"), QType.CHAR.dtype))
    rows = {
        "sym": Symbols(np.arange(row_count) * 10 // row_count, [b"s%d" % at for at in range(10)]),
        "n": Vector(QType.LONG, np.arange(row_count)),
        "text": Nested(np.arange(row_count + 1) * STRING_BYTES, text),
    }
    store = Store(root)
    with store.stage(datetime.date(2024, 1, 8)) as stage:
        write_table(stage.table("t", row_count), Table(rows), store)
        stage.swap_in({"t": Origin()})


def run(bench: Bench) -> None:
    def peak_mb(text: str, root: Path, limit_mb: int = 0) -> float:
        return bench.command([sys.executable, "-c", _ASK, text, root, limit_mb]).peak_mb

    usual, tenfold = bench.folder / "usual", bench.folder / "tenfold"
    _save(usual, bench.scaled(STRING_ROWS))
    _save(tenfold, bench.scaled(10 * STRING_ROWS))
    idle_mb = peak_mb("1", usual)
    for limit_mb in LIMIT_MB, max(LIMIT_MB, bench.scaled(10 * LIMIT_MB)):
        for label, text in GREEDY.items():
            growth_mb = peak_mb(text, usual, limit_mb) - idle_mb
            bench.target(f"{label}: peak over a limit of {limit_mb:,} MB", growth_mb / limit_mb, at_most=1.25)
    for text in SCANS:
        usual_mb = peak_mb(text, usual)
        bench.figure(f"{text}, 10 KB strings: peak", usual_mb, "MB")
        bench.target("  with ten times the rows, over that", peak_mb(text, tenfold) / usual_mb, at_most=1.5)
