"""Against partitions that kdb+ wrote."""

import datetime
import shutil
import struct

import numpy as np
import pytest

from hdb.format.column_reader import ColumnFile
from hdb.format.column_writer import ColumnWriter
from hdb.format.splay import SplayedTable, State, examine
from hdb.format.sym_file import Domains, encode_names, read_names
from hdb.read.database import Database
from logrecovery.eod.recovery import Recovery
from logrecovery.parameters import RecoveryParameters
from tests.support.databases import expanded, files_of, read_table
from tickcore.errors import DataError
from tickcore.log.write.writer import PlainLogWriter
from tickcore.q.qtypes import Attribute, QType
from tickcore.q.values import Mixed
from tickcore.system.fs import DISK
from tickcore.text.display import literal
from tickquery.builtins.tables import unkey


def test_every_table_is_whole_and_every_row_is_read(corpus):
    folders = [path.parent for path in corpus.rglob(".d")]
    assert len(folders) >= 28
    for folder in folders:
        condition = examine(folder)
        assert condition.state in (State.WHOLE, State.EMPTY), condition.problem
        (source,) = Database(folder, number_lost_symbols=True).values()
        pieces = list(source.scan(None, source.schema.column_names, None))
        lengths = {sum(len(piece[name]) for piece in pieces) for name in source.schema.column_names}
        assert lengths <= {condition.row_count}


def test_every_parted_index_describes_its_column(corpus):
    seen = 0
    for path in [*corpus.rglob("*/sym"), corpus / "torq-fsp/columns/enum32-parted-odd"]:
        with ColumnFile(path) as column:
            if index := column.index():
                assert np.array_equal(
                    np.repeat(index[0], np.diff(index[1])), column.stored(0, column.row_count)
                )
                seen += 1
    assert seen >= 18


@pytest.mark.parametrize(
    "name",
    [
        "torq/pair/hdb/quote/sym",
        "torq-air/hdb/2020.11.14/flights/sym",
        "torq-air/empty/2020.10.24/flights/sym",
    ],
)
def test_a_parted_column_is_rebuilt_byte_for_byte(corpus, tmp_path, name):
    with ColumnFile(corpus / name) as column:
        keys, starts = column.index()
    with ColumnWriter(
        DISK, tmp_path / "sym", QType.SYMBOL, int(starts[-1]), None, Attribute.PARTED
    ) as writer:
        writer.append_runs(keys, np.diff(starts))
    assert (tmp_path / "sym").read_bytes() == expanded(corpus / name)


def test_old_nested_columns_and_null_positions_are_read(corpus):
    root = corpus / "torq-fsp/dqe/dqcdb/database"
    assert literal(read_table(root / "2020.04.17/configtable", root)["proc"][3]) == '"`hdb2"'
    assert read_table(root / "2020.04.17/results", root)["params"].tolist()[1] == b""
    folder = corpus / "torq-crypto/hdb/2020.03.29/finex"
    with SplayedTable(folder) as table:
        asks = [table.columns["ask"].read(start, 9, Domains(folder)) for start in (0, 7)]
    assert asks[0].items.data[0] == struct.unpack_from("<d", (folder / "ask#").read_bytes())[0]
    assert asks[0][8] == asks[1][1]


def test_a_keyed_table_in_an_anymap_is_read_and_written_as_kdb_did(corpus, tmp_path):
    root = corpus / "torq-fsp/dqe/dqedb/database"
    folder = root / "2020.09.03/advancedres"
    first, second = read_table(folder, root)["resultdata"]
    assert unkey(first)["sym"].tolist()[:2] == [b"AAPL", b"AIG"]
    assert unkey(second)["sym"].tolist()[:3] == [b"AAPL", b"AAPL", b"AIG"]
    with ColumnWriter(DISK, tmp_path / "c", QType.LIST, 1, None) as writer:
        writer.append(Mixed([first]))
    assert (folder / "resultdata#").read_bytes().startswith((tmp_path / "c#").read_bytes())


def test_a_sym_file_that_is_too_short_is_an_error_and_never_blanks(corpus):
    root = corpus / "torq-air/hdb"
    with pytest.raises(DataError, match=r"needs 216 names from .*sym, which holds only 129"):
        read_table(root / "2020.11.14/flights", root)


def without_counts(files):
    """Zeroes the count in each header, but for the p# column's, which is always exact."""
    masked = {}
    for name, data in files.items():
        at, size = {0xFF: (4, 4), 0xFE: (8, 8), 0xFD: (4088, 8)}[data[0]]
        masked[name] = data if name == "sym" else data[:at] + bytes(size) + data[at + size :]
    return masked


@pytest.mark.parametrize("date", ["2020.11.14", "2020.11.15"])
def test_torq_airs_partition_comes_back_through_a_log_byte_for_byte(corpus, tmp_path, date):
    """Its `sym` lacks 173 names, so stand-ins that keep the saved order take their place.

    Its `.d` lists `time` first. Ours lists `sym` first, as `.Q.dpft` does.
    """
    original, source, hdb = corpus / "torq-air/hdb" / date / "flights", tmp_path / "source", tmp_path / "hdb"
    names = read_names(corpus / "torq-air/hdb/sym")
    known_count = len(names)
    names += [b"lost%d" % position for position in range(known_count, 302)]
    with ColumnFile(original / "sym") as column:
        keys = column.index()[0].tolist()
    for before, key in zip([None, *keys], keys, strict=False):
        if key >= known_count:
            names[key] = (b"" if before is None else names[before]) + b"!"
    source.mkdir()
    (source / "sym").write_bytes(encode_names(names))
    shutil.copytree(source, hdb)
    table = read_table(original, source)
    with PlainLogWriter(tmp_path / "log") as log:
        for start in range(0, len(table), 100):
            log.write("flights", table.take(slice(start, start + 100)), named=True)

    day = datetime.date.fromisoformat(date.replace(".", "-"))
    parameters = RecoveryParameters.build(
        log_file_list=[tmp_path / "log"], hdb_directory=hdb, date=day, block_size=700
    )
    report = Recovery(parameters).run()

    assert report.exit_code == 0, report.text()
    expected = without_counts(files_of(original))
    expected[".d"] = expected[".d"].replace(b"time\0sym\0", b"sym\0time\0")
    assert without_counts(files_of(hdb / date / "flights")) == expected
