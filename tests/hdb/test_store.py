import datetime
import errno
import itertools
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import pytest

from hdb.format.manifest import Origin, SourceLog
from hdb.format.splay import State
from hdb.format.sym_file import encode_names, read_names
from hdb.tools.check import check
from hdb.write.store import Store
from tests.support.commands import wait_until
from tests.support.databases import (
    DAY,
    Killed,
    Mortal,
    by_sym,
    files_of,
    listing,
    read_table,
    save_day,
    span,
    trades,
    write_table,
)
from tickcore.errors import DataError, RetickError
from tickcore.q.kxzipped import Compression, ZippedWriter
from tickcore.q.qtypes import QType
from tickcore.q.values import vector
from tickcore.system.fs import DISK, FileSystem

NEXT = DAY + datetime.timedelta(1)
OLD, NEW = (
    Origin((SourceLog("old", 1),), span(0, 2)),
    Origin((SourceLog("new", 2),), span(0, 3), is_finished=True),
)


def saved(root, name, date="2024.01.02"):
    return read_table(root / date / name, root)


def test_a_partition_holds_only_what_kdb_would_write(tmp_path):
    save_day(tmp_path, DAY, {"trade": trades("b a b")}, NEW)
    assert listing(tmp_path) == ["2024.01.02", "retick$", "sym"]
    assert listing(tmp_path / "2024.01.02") == ["trade"]
    assert listing(tmp_path / "2024.01.02/trade") == [".d", "price", "size", "sym", "time"]
    assert Store(tmp_path).existing(DAY, "trade").origin == NEW


def test_replacing_a_table_keeps_it_aside_and_leaves_the_others_untouched(tmp_path):
    save_day(tmp_path, DAY, {"trade": trades("b a"), "quote": trades("c")}, OLD)
    before = (tmp_path / "2024.01.02/quote/price").stat()
    done = save_day(tmp_path, DAY, {"trade": trades("z")}, NEW)
    assert saved(tmp_path, "trade") == trades("z")
    assert listing(done.displaced) == ["trade"]
    assert read_table(done.displaced / "trade", tmp_path) == by_sym(trades("b a"))
    assert os.path.samestat(before, (tmp_path / "2024.01.02/quote/price").stat())
    assert Store(tmp_path).origins(DAY) == {"trade": NEW, "quote": OLD}


@pytest.mark.parametrize("failure", [Killed(), OSError(errno.ENOSPC, "No space left on device")], ids=repr)
def test_stopping_at_any_step_leaves_old_or_new_and_a_second_run_finishes(tmp_path, failure):
    start, fresh = tmp_path / "start", {"trade": trades("z y z"), "extra": trades("q")}
    save_day(start, DAY - datetime.timedelta(1), {"trade": trades("a")})
    save_day(start, DAY, {"trade": trades("b a"), "quote": trades("c")}, OLD)
    save_day(shutil.copytree(start, tmp_path / "whole"), DAY, fresh, NEW, fs=Mortal())
    outcomes = set()
    for step in itertools.count(0, 1 if isinstance(failure, Killed) else 3):
        root = shutil.copytree(start, tmp_path / "run")
        fs = Mortal(step, failure)
        done = None
        with suppress(type(failure)):
            done = save_day(root, DAY, fresh, NEW, fs=fs)
        is_new = (root / "2024.01.02/extra").exists()
        assert isinstance(failure, Killed) or is_new == (done is not None), "an error means nothing changed"
        outcomes.add(is_new)
        assert files_of(root / "2024.01.02") == files_of(
            tmp_path / ("whole" if is_new else "start") / "2024.01.02"
        )
        assert Store(root).origins(DAY)["trade"] == (NEW if is_new else OLD)
        save_day(root, DAY, fresh, NEW, fs=Mortal())
        assert files_of(root) == files_of(tmp_path / "whole")
        assert read_table(root / "retick$/displaced/2024.01.02_1/trade", root) == by_sym(trades("b a"))
        shutil.rmtree(root)
        if not fs.has_failed:
            break
    assert outcomes == {False, True}


def test_the_same_rows_stored_another_way_are_the_same(tmp_path):
    table = by_sym(trades("b a b"))
    save_day(tmp_path, DAY, {"trade": table}, compression=Compression.parse("gzip"))
    store = Store(tmp_path)
    others = [table.select(["size", "sym", "time", "price"]), trades("a b c"), by_sym(trades("b a b", 2))]
    for other, is_same in zip(others, (True, False, False), strict=True):
        with store.stage(DAY) as stage:
            write_table(stage.table("trade", 3), other, store)
            assert stage.is_same("trade") is is_same


def test_the_manifest_survives_a_copy_but_not_someone_elses_change(tmp_path):
    save_day(tmp_path / "a", DAY, {"trade": trades("a"), "quote": trades("a")}, NEW)
    copy = shutil.copytree(tmp_path / "a", tmp_path / "b")
    (copy / "2024.01.02/quote/size").unlink()
    assert Store(copy).origins(DAY) == {"trade": NEW}
    assert Store(copy).existing(DAY, "quote").state is State.HALF_WRITTEN


def test_every_partition_gets_an_empty_copy_of_the_tables_it_lacks(tmp_path):
    save_day(tmp_path, DAY, {"trade": trades("a")})
    done = save_day(tmp_path, NEXT, {"quote": trades("b", bid=vector(QType.REAL, [1]))})
    assert sorted(done.filled) == ["2024.01.02/quote", "2024.01.03/trade"]
    assert saved(tmp_path, "quote") == trades("", bid=vector(QType.REAL, []))
    assert Store(tmp_path).existing(NEXT, "trade").state is State.EMPTY
    assert check(tmp_path).problems == []


def test_writers_at_once_all_come_out_right(tmp_path):
    jobs = [
        (DAY + datetime.timedelta(number % 2), f"t{number}", trades(f"s{number} x")) for number in range(6)
    ]
    with ThreadPoolExecutor(len(jobs)) as pool:
        list(pool.map(lambda job: save_day(tmp_path, job[0], {job[1]: job[2]}, NEW), jobs))
    for day, name, table in jobs:
        assert saved(tmp_path, name, f"{day:%Y.%m.%d}") == table
        assert Store(tmp_path).origins(day)[name] == NEW
    assert len(read_names(tmp_path / "sym")) == 7
    assert check(tmp_path).problems == []


def test_a_date_stays_in_its_segment_and_a_new_one_goes_where_q_would_put_it(tmp_path):
    root = tmp_path / "db"
    for folder in ("db", "s0", "s1", "s2/2024.01.03"):
        (tmp_path / folder).mkdir(parents=True)
    (root / "par.txt").write_bytes(f"{tmp_path}/s0\r\n\r\n../s1 \r\n{tmp_path}/s2/\r\n".encode())
    for day in (DAY, NEXT, NEXT):
        save_day(root, day, {"trade": trades("a")})
    assert (DAY - datetime.date(2000, 1, 1)).days % 3 == 1
    assert [listing(tmp_path / name) for name in ("s0", "s1", "s2")] == [
        [],
        ["2024.01.02"],
        ["2024.01.03"],
    ]
    later = DAY + datetime.timedelta(2)
    assert save_day(root, later, {"trade": trades("a")}).folder == tmp_path / "s0/2024.01.04"
    assert Store(root).dates() == [DAY, NEXT, later]


def test_a_missing_segment_is_refused(tmp_path):
    (tmp_path / "par.txt").write_text("unmounted\n")
    with pytest.raises(DataError, match="unmounted, which is not a folder"):
        save_day(tmp_path, DAY, {"trade": trades("a")})


def test_a_partition_that_is_a_link_is_replaced_where_it_lies(tmp_path):
    root = tmp_path / "db"
    save_day(root, DAY, {"trade": trades("a")})
    (tmp_path / "cold").mkdir()
    (root / "2024.01.02").symlink_to((root / "2024.01.02").rename(tmp_path / "cold/2024.01.02"))
    save_day(root, DAY, {"trade": trades("b")}, NEW)
    assert (root / "2024.01.02").is_symlink()
    assert (saved(root, "trade"), Store(root).origins(DAY)) == (trades("b"), {"trade": NEW})


def test_a_file_system_with_no_exchange_changes_nothing(tmp_path):
    class Network(FileSystem):
        def exchange(self, first, second):
            raise OSError(errno.EINVAL, "Invalid argument")

    save_day(tmp_path, DAY, {"trade": trades("a")}, OLD)
    with pytest.raises(RetickError, match="cannot swap"):
        save_day(tmp_path, DAY, {"trade": trades("b")}, NEW, fs=Network())
    assert (saved(tmp_path, "trade"), Store(tmp_path).origins(DAY)) == (trades("a"), {"trade": OLD})


@pytest.mark.parametrize("name", ["../x", "a/b", ".d", ""])
def test_a_name_never_becomes_a_path(tmp_path, name):
    for tables in ({name: trades("a")}, {"trade": trades("a", **{name: vector(QType.LONG, [1])})}):
        with pytest.raises(DataError, match="cannot name a table or column"):
            save_day(tmp_path / "db", DAY, tables)
    assert set(files_of(tmp_path)) <= {"db/sym"}


def test_sym_only_grows_and_a_torn_name_is_dropped(tmp_path):
    assert Store(tmp_path).enumerate([b"b", b"\xff", b"b", b""]).tolist() == [0, 1, 0, 2]
    with (tmp_path / "sym").open("ab") as file:
        file.write(b"TOR")
    assert Store(tmp_path).enumerate([b"c", b"b"]).tolist() == [3, 0]
    assert (tmp_path / "sym").read_bytes() == b"\xff\x01\x0b\0\0\0\0\0b\0\xff\0\0c\0"


@pytest.mark.parametrize("left", [None, b"", encode_names([b"a"])])
def test_a_lost_or_shortened_sym_is_not_added_to(tmp_path, left):
    save_day(tmp_path, DAY, {"trade": trades("a b")})
    (tmp_path / "sym").unlink() if left is None else (tmp_path / "sym").write_bytes(left)
    before = files_of(tmp_path)
    with pytest.raises(DataError, match="Restore that file"):
        save_day(tmp_path, NEXT, {"trade": trades("z")})
    assert files_of(tmp_path) == before


def test_a_compressed_sym_becomes_plain_only_when_it_must_grow(tmp_path):
    with (tmp_path / "sym").open("wb") as file:
        writer = ZippedWriter(file.write, Compression.parse("gzip"))
        writer.append(encode_names([b"a", b"b"]))
        writer.finish()
    assert Store(tmp_path).enumerate([b"b"]).tolist() == [1]
    assert (tmp_path / "sym").read_bytes().startswith(b"kxzipped")
    assert Store(tmp_path).enumerate([b"c", b"a"]).tolist() == [2, 0]
    assert (tmp_path / "sym").read_bytes().endswith(b"a\0b\0c\0")


def test_sym_waits_for_a_lockf_such_as_q_takes(tmp_path):
    Store(tmp_path).enumerate([b"a"])
    script = "import fcntl,sys; f=open(sys.argv[1],'ab'); fcntl.lockf(f,fcntl.LOCK_EX); print(flush=True); "
    script += "input(); f.write(b'theirs\\0'); f.close()"
    inode = f":{(tmp_path / 'sym').stat().st_ino} "

    def is_waiting():
        return any("->" in line and inode in line for line in Path("/proc/locks").read_text().splitlines())

    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with (
        ThreadPoolExecutor(1) as pool,
        subprocess.Popen([sys.executable, "-c", script, tmp_path / "sym"], **pipes) as q,
    ):
        q.stdout.readline()
        ours = pool.submit(Store(tmp_path).enumerate, [b"ours"])
        wait_until(lambda: ours.done() or is_waiting())
        q.communicate(b"\n")
    assert ours.result().tolist() == [2]


def test_a_folder_in_the_way_of_a_draft_is_left_alone(tmp_path):
    (tmp_path / "file.draft/notes").mkdir(parents=True)
    with pytest.raises(IsADirectoryError):
        DISK.replace_file(tmp_path / "file", b"")
    assert (tmp_path / "file.draft/notes").exists()


def test_a_sym_file_that_is_searched_in_pieces_gives_each_name_its_first_position(tmp_path, monkeypatch):
    monkeypatch.setattr("hdb.format.sym_file._SPLIT_BYTES", 4)
    monkeypatch.setattr("hdb.format.sym_file._JOINED_NAMES", 2)
    known = [b"a", b"a", b"", b"a long name", b"b", b"a", b"c"]
    (tmp_path / "sym").write_bytes(encode_names(known))
    assert Store(tmp_path).enumerate([b"c", b"x", b"a", b"y", b"", b"z"]).tolist() == [6, 7, 0, 8, 2, 9]
    assert read_names(tmp_path / "sym") == [*known, b"x", b"y", b"z"]
