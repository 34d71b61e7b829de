"""Starting on logs that an earlier tickerplant left, in whatever state."""

import datetime
import shutil

import pytest

from tests.support.clock import FakeClock
from tests.support.tickerplant import SCHEMA_TEXT, logged, tickerplant_parameters, trades
from tickcore.errors import RetickError, UsageError
from tickcore.log.sidecar import read_sidecar
from tickcore.protocol.opcodes import Publication
from tickcore.system.fs import DISK, File, FileSystem
from tickerplant.core import TickerplantCore

DAILY = "sym2024.01.02"


def start(folder, now="2024-01-02T09:00Z", schema=SCHEMA_TEXT, fs=DISK, **parameters):
    return TickerplantCore(tickerplant_parameters(folder, schema, **parameters), fs, FakeClock(now))


def log(tp, *sizes):
    for size in sizes:
        _, update = tp.prepare("trade", Publication(tp.new_validator().conform("trade", trades([size]))))
        tp.append(*update.to_log, update.window_changes)


def test_a_tail_cut_at_any_byte_is_set_aside_and_the_log_goes_on(tmp_path):
    whole = tmp_path / "whole"
    with start(whole) as tp:
        log(tp, 1, 2)
    good = (whole / "logs" / DAILY).read_bytes()
    third = tp.new_encoder().from_tables("trade", [trades([3])])[0].records
    for number, tail in enumerate([*(third[:length] for length in range(1, len(third))), bytes(4096)]):
        folder = shutil.copytree(whole, tmp_path / str(number))
        (folder / "logs" / DAILY).write_bytes(good + tail)
        with start(folder) as tp:
            log(tp, 4)
            assert tp.sequences()["trade"] == 3
        assert logged(folder / "logs") == [1, 2, 4]
        assert [torn.read_bytes() for torn in (folder / "logs/retick$").glob("*.torn")] == [tail]


@pytest.mark.parametrize(
    ("now", "logs"),
    [
        ("2024-01-02T09:59Z", {"02_0000": [1, 2]}),
        ("2024-01-02T13:30Z", {"02_0000": [1], "02_0001": [2]}),
        ("2024-01-05T03:00Z", {"02_0000": [1], "05_0000": [2]}),
    ],
)
def test_what_ended_meanwhile_is_closed(tmp_path, now, logs):
    with start(tmp_path, intraday_tables=["trade"]) as tp:
        log(tp, 1)
    with start(tmp_path, now, intraday_tables=["trade"]) as tp:
        log(tp, 2)
    *closed, last = paths = sorted((tmp_path / "logs").glob("*_*"))
    assert {path.name[-7:]: logged(path) for path in paths} == logs
    assert all(read_sidecar(path).sealed for path in closed)
    assert read_sidecar(last).ends == {"trade": 2}
    assert read_sidecar(tmp_path / "logs" / DAILY).sealed == ("05_0000" in logs)


def test_sequence_numbers_outlive_deleted_logs(tmp_path):
    with start(tmp_path) as tp:
        log(tp, 1, 2)
        tp.roll_over(tp.day_end())
    for path in [*tmp_path.glob("logs/sym*"), *tmp_path.glob("logs/retick$/*.sidecar")]:
        path.unlink()
    with start(tmp_path) as tp:
        assert (tp.open_day(), tp.sequences()["trade"]) == (datetime.date(2024, 1, 3), 2)


def test_a_second_tickerplant_on_the_same_logs_is_refused(tmp_path):
    with (
        start(tmp_path),
        start(tmp_path, log_name="other"),
        pytest.raises(RetickError, match="another ticker"),
    ):
        start(tmp_path)


def test_a_column_and_a_table_can_be_added_in_mid_day(tmp_path):
    with start(tmp_path) as tp:
        log(tp, 1)
    wider = (
        SCHEMA_TEXT.replace("size:`long$()", "size:`long$();venue:`symbol$()") + "news:([]time:0#0Np;text:())"
    )
    with start(tmp_path, schema=wider) as tp:
        log(tp, 2)
    assert logged(tmp_path / "logs") == [1, 2]
    assert logged(tmp_path / "logs", column="venue") == [b"", b""]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"schema": SCHEMA_TEXT.replace("size:`long", "size:`int")}, "trade.size was logged today as long"),
        ({"intraday_tables": ["trade"]}, "would move trade to another log"),
    ],
)
def test_a_change_that_would_split_a_day_waits_for_the_next(tmp_path, change, message):
    with start(tmp_path) as tp:
        log(tp, 1)
    with pytest.raises(UsageError, match=message):
        start(tmp_path, **change)
    with start(tmp_path) as tp:
        tp.roll_over(tp.day_end())
    with start(tmp_path, **change) as tp:
        log(tp, 2)
        written = tp.position().current_log
    assert logged(written) == [2]


def test_a_log_that_kdb_began_today_is_continued(tmp_path):
    with start(tmp_path / "other") as tp:
        log(tp, 1, 2)
    (tmp_path / "logs").mkdir()
    shutil.copy(tmp_path / "other/logs" / DAILY, tmp_path / "logs")
    with pytest.raises(UsageError, match="another tickerplant's log"):
        start(tmp_path, intraday_tables=["trade"])
    with start(tmp_path) as tp:
        log(tp, 3)
        assert tp.sequences()["trade"] == 3
    assert logged(tmp_path / "logs") == [1, 2, 3]


class FailingOnce(FileSystem):
    def __init__(self):
        self.renames_left = -1

    def rename(self, source, target):
        self.renames_left -= 1
        if self.renames_left == -1:
            raise OSError(28, "No space left on device", str(target))
        super().rename(source, target)


@pytest.mark.parametrize("restarts", [False, True])
@pytest.mark.parametrize("step", range(5))
def test_a_day_end_that_fails_at_any_step_is_finished_later(tmp_path, step, restarts):
    fs = FailingOnce()
    tp = start(tmp_path, fs=fs, intraday_tables=["trade"])
    log(tp, 1)
    fs.renames_left, boundary = step, tp.day_end()
    with pytest.raises(OSError, match="No space"):
        tp.roll_over(boundary)
    if restarts:
        tp.close()
        tp = start(tmp_path, "2024-01-03T00:00Z", intraday_tables=["trade"])
    else:
        tp.roll_over(boundary)
    with tp:
        log(tp, 2)
    assert [logged(path) for path in sorted(tmp_path.glob("logs/*_*"))] == [[1], [2]]
    assert read_sidecar(tmp_path / "logs" / f"{DAILY}_0000").sealed
    assert read_sidecar(tmp_path / "logs" / DAILY).notes["last_interval"] == 0


def test_rows_are_synced_even_if_the_sidecar_has_no_room(tmp_path, monkeypatch):
    write_at = File.write_at

    def no_room(file, offset_bytes, data):
        if file.path.suffix == ".sidecar":
            raise OSError(28, "No space left on device", str(file.path))
        write_at(file, offset_bytes, data)

    with start(tmp_path) as tp:
        log(tp, 1)
        with monkeypatch.context() as patch:
            patch.setattr(File, "write_at", no_room)
            tp.sync()
        assert read_sidecar(tmp_path / "logs" / DAILY).ends["trade"] == 0
        tp.sync()
        assert read_sidecar(tmp_path / "logs" / DAILY).ends["trade"] == 1


@pytest.mark.parametrize(
    ("columns", "is_stamped", "is_filtered"),
    [("sym:`$();time:0#0Nn", False, True), ("at:0#0Np;id:0#0", True, False)],
)
def test_a_table_that_does_not_start_with_time_and_sym_is_named_with_the_rule_and_what_it_loses(
    tmp_path, caplog, columns, is_stamped, is_filtered
):
    with start(tmp_path, schema=f"odd:([]{columns})"):
        assert "Table odd does not start with time, sym" in caplog.text
    assert ("never stamped" not in caplog.text, "never filtered" not in caplog.text) == (
        is_stamped,
        is_filtered,
    )
