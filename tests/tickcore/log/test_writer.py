import errno
import threading

import pytest

from tests.support.logs import SCHEMA, batches_of, m, replay, row, table_schema, upd
from tickcore.errors import RetickError
from tickcore.log.findings import FindingKind
from tickcore.log.read.reader import LogReader
from tickcore.log.read.sources import schema_of
from tickcore.log.records import HEADER
from tickcore.log.sidecar import read_sidecar, sidecar_path
from tickcore.log.write.writer import LogWriter, PlainLogWriter
from tickcore.q.qtypes import QType
from tickcore.q.values import symbol, symbols
from tickcore.system.fs import File


@pytest.fixture
def path(tmp_path):
    return tmp_path / "sym2024.01.02"


def append(writer, sizes):
    writer.append(b"".join(map(m, sizes)), len(sizes), {"trade": len(sizes)})


def write(path, *groups, seal=True, **options):
    writer = LogWriter(path, SCHEMA, **options)
    for sizes in groups:
        append(writer, sizes)
        writer.sync()
    writer.seal() if seal else writer.close()
    return writer


def test_the_log_is_only_kdbs_format_and_the_sidecar_holds_the_rest(path):
    write(path, [1], [2, 3], starts={"trade": 40}, notes={"by": "test"})
    assert path.read_bytes() == HEADER + m(1) + m(2) + m(3)
    sidecar = read_sidecar(path)
    assert (sidecar.starts, sidecar.ends, sidecar.record_count) == ({"trade": 40}, {"trade": 43}, 3)
    assert (sidecar.sealed, sidecar.notes, schema_of([path])) == (True, {"by": "test"}, SCHEMA)
    found = replay(path)
    assert (found.findings, found.reader.logs[0].ranges) == ([], {"trade": range(40, 43)})


def test_the_sidecar_never_covers_bytes_that_are_not_synced(path):
    writer = LogWriter(path, SCHEMA)
    append(writer, range(3000))
    assert read_sidecar(path).size_bytes == len(HEADER)
    assert writer.sync() == read_sidecar(path).size_bytes == path.stat().st_size
    writer.close()


def test_a_flipped_bit_in_a_price_costs_its_stretch_and_no_sequence_number(path):
    write(path, range(100), range(100, 200), range(200, 300))
    data = bytearray(path.read_bytes())
    data[len(HEADER) + 151 * len(m(1)) - 12] ^= 1
    path.write_bytes(data)
    found = replay(path)
    assert (found.kinds, found.sizes) == ([FindingKind.CHECKSUM], [*range(100), *range(200, 300)])
    assert len(found.damaged) == 100 * len(m(1))
    assert [(batch.start, batch.end) for batch in batches_of(LogReader(SCHEMA), path)] == [
        (0, 100),
        (200, 300),
    ]


def test_a_log_that_is_open_short_or_longer_than_its_seal_is_reported(path):
    write(path, [1, 2], seal=False)
    assert replay(path).kinds == [FindingKind.OPEN]
    write(path)
    for log, kinds, sizes in (
        (m(1), [FindingKind.SHORT], [1]),
        (m(1) + m(2) + m(3), [FindingKind.SIDECAR], [1, 2, 3]),
    ):
        path.write_bytes(HEADER + log)
        assert (replay(path).kinds, replay(path).sizes) == (kinds, sizes)


def test_a_sidecar_damaged_anywhere_is_reported_and_costs_no_row(path):
    write(path, [1, 2])
    whole = sidecar_path(path).read_bytes()
    for at in range(0, len(whole), 3):
        sidecar_path(path).write_bytes(whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :])
        found = replay(path)
        assert (found.kinds, found.sizes) == ([FindingKind.SIDECAR], [1, 2]), at


@pytest.mark.parametrize("tail", [m(3)[:1], m(3)[:30], m(3)[:-1], bytes(4096)])
def test_reopening_sets_a_torn_tail_aside_and_carries_on(path, tail):
    write(path, [1], seal=False)
    with path.open("ab") as log:
        log.write(m(2) + tail)
    writer = write(path, [4], epoch=2)
    assert [finding.kind for finding in writer.findings] == [FindingKind.TORN_TAIL]
    assert [kept.read_bytes() for kept in sidecar_path(path).parent.glob("*.torn")] == [tail]
    assert (replay(path).sizes, replay(path).findings, writer.ends) == ([1, 2, 4], [], {"trade": 3})
    assert [(epoch.number, epoch.starts) for epoch in read_sidecar(path).epochs] == [
        (1, {"trade": 0}),
        (2, {"trade": 2}),
    ]


def test_reopening_a_log_that_lost_synced_rows_says_so_and_numbers_on_from_what_is_left(path):
    write(path, range(100), range(100, 200), seal=False)
    path.write_bytes(path.read_bytes()[: -len(m(1))])
    writer = write(path, [7])
    assert ([finding.kind for finding in writer.findings], writer.ends) == (
        [FindingKind.SHORT],
        {"trade": 200},
    )
    assert (replay(path).sizes, replay(path).findings) == ([*range(199), 7], [])


def test_taking_over_a_damaged_log_of_kdbs_keeps_the_rows_after_the_damage(path):
    path.write_bytes(HEADER + m(1) + m(2)[:-3] + m(3) + m(4))
    assert write(path, [5]).ends == {"trade": 4}
    assert (replay(path).sizes, replay(path).kinds) == ([1, 3, 4, 5], [FindingKind.DAMAGE])


def test_a_restart_may_add_a_column_anywhere_and_a_table(path):
    write(path, [1], seal=False)
    wider = {
        "news": table_schema("news", sym="symbol"),
        "trade": table_schema(
            "trade", time="timespan", sym="symbol", ex="symbol", price="float", size="long"
        ),
    }
    writer = LogWriter(path, wider, 2, {"news": 5, "trade": 99})
    writer.append(upd([*row(2)[:2], symbol("N"), *row(2)[2:]]), 1, {"trade": 1})
    writer.seal()
    found = replay(path, schema_of([path]))
    assert (found.tables["trade"]["ex"], found.sizes, found.findings) == (symbols(["", "N"]), [1, 2], [])
    assert read_sidecar(path).ends == {"trade": 2, "news": 5}
    assert "trade has no column ex" in replay(path).findings[0].message


def test_a_second_writer_and_a_sealed_log_are_refused(path):
    write(path, [1], seal=False)
    first = LogWriter(path, SCHEMA)
    with pytest.raises(RetickError, match="another process"):
        LogWriter(path, SCHEMA)
    first.seal()
    with pytest.raises(RetickError, match="sealed"):
        LogWriter(path, SCHEMA)


def test_a_short_write_is_cut_back_and_can_be_retried(path, monkeypatch):
    def fill_disk(file, data):
        file.write_at(file.size_bytes, data[:20])
        raise OSError(errno.ENOSPC, "No space left on device")

    writer = LogWriter(path, SCHEMA)
    append(writer, [1, 2])
    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr(File, "append", fill_disk)
        append(writer, [3])
    assert (path.read_bytes(), writer.ends) == (HEADER + m(1) + m(2), {"trade": 2})
    append(writer, [3])
    writer.seal()
    assert (replay(path).sizes, replay(path).findings) == ([1, 2, 3], [])


def test_a_failed_sync_is_never_followed_by_a_successful_one(path, monkeypatch):
    def fail(_):
        raise OSError(errno.EIO, "Input/output error")

    writer = LogWriter(path, SCHEMA)
    append(writer, [1])
    with monkeypatch.context() as patch, pytest.raises(OSError, match="Input/output"):
        patch.setattr(File, "sync", fail)
        writer.sync()
    with pytest.raises(OSError, match="Input/output"):
        writer.close()


def test_syncing_from_another_thread_keeps_every_checksum_right(path):
    writer, done = LogWriter(path, SCHEMA), threading.Event()

    def keep_syncing():
        while not done.is_set():
            writer.sync()

    syncer = threading.Thread(target=keep_syncing)
    syncer.start()
    for size in range(3000):
        append(writer, [size])
    done.set()
    syncer.join()
    writer.seal()
    assert (replay(path).sizes, replay(path).findings) == (list(range(3000)), [])


def test_catching_up_in_a_live_log_seeks_by_the_sidecar_and_stops_where_told(path):
    writer = LogWriter(path, SCHEMA, starts={"trade": 1000})
    for first in range(0, 500, 100):
        append(writer, range(first, first + 100))
        writer.sync()
    append(writer, [500])
    end_bytes = writer.size_bytes
    append(writer, [501])
    reader = LogReader(SCHEMA)
    [batch] = batches_of(reader, path, {"trade": 1450}, end_bytes)
    assert (batch.start, batch.rows["size"].data.tolist()) == (1450, list(range(450, 501)))
    assert (reader.findings, reader.counts["trade"].records) == ([], 101)
    writer.close()


def test_a_plain_log_takes_rows_with_or_without_names(path):
    rows = replay(m(1) + upd(row(QType.LONG.infinity - 1001))).tables["trade"]
    with PlainLogWriter(path) as log:
        for named in True, False:
            log.write("trade", rows, named)
    assert replay(path).sizes == rows["size"].data.tolist() * 2
