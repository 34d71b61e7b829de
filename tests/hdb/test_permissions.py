"""Modes, groups and ACLs across a swap, and swaps among other accounts' files and awkward mounts."""

import datetime
import os
import re
import shutil
import struct
import subprocess
import tempfile
from pathlib import Path

import pytest

from hdb.format.sym_file import encode_names
from hdb.read.database import Database
from hdb.tools.check import check
from hdb.write.store import Store
from tests.support.accounts import OTHER, READERS, THIRD, as_account, need_root, with_own_mounts
from tests.support.commands import retick
from tests.support.databases import (
    DAY,
    all_rows,
    files_of,
    listing,
    read_table,
    save_day,
    trades,
    write_table,
)
from tests.support.needs import need
from tickcore.errors import RetickError
from tickcore.q.kxzipped import Compression, ZippedWriter
from tickcore.q.values import Mixed, string
from tickcore.system import fs
from tickcore.system.access import ACL_NAMES, Access

NEXT = DAY + datetime.timedelta(1)
BOTH = {"trade": trades("a"), "quote": trades("b")}


@pytest.fixture
def place():
    """A folder that every account can reach, unlike `tmp_path`."""
    before = os.umask(0o022)
    with tempfile.TemporaryDirectory() as name:
        Path(name).chmod(0o755)
        yield Path(name).resolve()
    os.umask(before)


@pytest.fixture
def root(place):
    """A database as q would leave it."""
    save_day(place / "db", DAY, BOTH)
    shutil.rmtree(place / "db/retick$")
    return place / "db"


def give(folder, folder_mode, file_mode, uid=-1, gid=-1):
    for path in [folder, *folder.rglob("*")]:
        os.chown(path, uid, gid, follow_symlinks=False)
        if not path.is_symlink():
            path.chmod(folder_mode if path.is_dir() else file_mode)


def access_in(folder):
    return {str(path.relative_to(folder)): Access.of(path) for path in [folder, *folder.rglob("*")]}


def set_acl(path, name, reader):
    """The owner may do anything, and one other account may read."""
    entries = [(1, 7, -1), (2, 5, reader), (4, 0, -1), (16, 5, -1), (32, 0, -1)]
    try:
        os.setxattr(
            path, name, struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *each) for each in entries)
        )
    except OSError as error:
        need(False, f"no ACLs here: {error}")


def replace_trade(root):
    return save_day(root, DAY, {"trade": trades("z")})


def holds_new_trade(root, partition=None):
    partition = partition or root / "2024.01.02"
    return [read_table(partition / name, root) for name in BOTH] == [trades("z"), trades("b")]


def follow_remedy(error, start):
    subprocess.run(re.search(f"{start} .*", str(error))[0], shell=True, check=True)


def test_replacing_a_table_keeps_every_mode_and_hides_the_old_one_as_well(root):
    partition = root / "2024.01.02"
    give(partition, 0o2750, 0o640)
    (partition / "quote").chmod(0o700)
    (partition / "trade/price").chmod(0o400)
    before = access_in(partition)
    done = replace_trade(root)
    assert (access_in(partition), Access.of(done.displaced)) == (before, before["."])


def test_root_keeps_owners_and_groups(root):
    need_root()
    give(root, 0o750, 0o640, OTHER, READERS)
    before = access_in(root / "2024.01.02")
    replace_trade(root)
    save_day(root, NEXT, BOTH)
    assert access_in(root / "2024.01.02") == access_in(root / "2024.01.03") == before


def test_new_partitions_tables_and_columns_follow_their_neighbours(root):
    give(root / "2024.01.02", 0o750, 0o640)
    give(root / "2024.01.02/trade", 0o710, 0o600)
    before = access_in(root / "2024.01.02")
    for day in NEXT, DAY - datetime.timedelta(1):
        assert access_in(save_day(root, day, {"trade": trades("a")}).folder) == before
    save_day(root, NEXT, {"news": trades("a", text=Mixed([string("x")]))})
    for date in "2024.01.01", "2024.01.02", "2024.01.03":
        assert {each.mode for each in access_in(root / date / "news").values()} == {0o750, 0o640}


def test_a_first_partition_has_what_any_new_folder_would(place):
    save_day(place, DAY, BOTH)
    assert {each.mode for each in access_in(place / "2024.01.02").values()} == {0o755, 0o644}


def test_rows_are_closed_to_others_while_they_are_staged(root):
    store = Store(root)
    with store.stage(DAY) as stage:
        table = stage.table("trade", 1)
        write_table(table, trades("z"), store)
        assert Access.of(table.folder.parent).mode == Access.of(stage.scratch).mode == 0o700


def test_acls_are_kept_and_none_is_gained(root):
    partition = root / "2024.01.02"
    for name in ACL_NAMES:
        set_acl(partition / "quote", name, OTHER)
    set_acl(partition / "trade/price", ACL_NAMES[0], OTHER)
    set_acl(root, ACL_NAMES[1], THIRD)
    before = access_in(partition)
    replace_trade(root)
    assert access_in(partition) == access_in(save_day(root, NEXT, BOTH).folder) == before


def test_the_first_partition_of_a_segment_inherits_from_the_segment(place):
    need_root()
    for name in "db", "segment":
        (place / name).mkdir()
    (place / "db/par.txt").write_text("../segment\n")
    give(place / "segment", 0o2750, 0, gid=READERS)
    set_acl(place / "segment", ACL_NAMES[1], OTHER)
    found = access_in(save_day(place / "db", DAY, BOTH).folder)
    (place / "segment/plain").mkdir()
    (place / "segment/plain/file").touch()
    assert set(found.values()) == set(access_in(place / "segment/plain").values())


def test_a_compressed_sym_that_grows_keeps_its_mode(place):
    with (place / "sym").open("wb") as file:
        writer = ZippedWriter(file.write, Compression.parse("gzip"))
        writer.append(encode_names([b"a"]))
        writer.finish()
    (place / "sym").chmod(0o660)
    assert Store(place).enumerate([b"b"]).tolist() == [1]
    assert Access.of(place / "sym").mode == 0o660


def test_a_group_that_cannot_be_given_refuses_a_swap_and_narrows_a_new_date(root):
    need_root()
    give(root, 0o750, 0o640, OTHER, READERS)
    before = access_in(root / "2024.01.02"), files_of(root / "2024.01.02")
    with pytest.raises(RetickError, match=f"Add the account to the group {READERS}"):
        as_account(OTHER, lambda: replace_trade(root))
    assert (access_in(root / "2024.01.02"), files_of(root / "2024.01.02")) == before
    done = as_account(OTHER, lambda: save_day(root, NEXT, BOTH))
    assert ["closed to some readers" in warning for warning in done.warnings] == [True]
    assert {each.mode for each in access_in(done.folder).values()} == {0o700, 0o600}
    as_account(OTHER, lambda: replace_trade(root), [READERS])
    assert holds_new_trade(root) and access_in(root / "2024.01.02") == before[0]


def test_a_group_that_makes_no_difference_is_not_needed(root):
    need_root()
    give(root, 0o755, 0o644, OTHER, READERS)
    assert as_account(OTHER, lambda: replace_trade(root)).warnings == []
    assert holds_new_trade(root)


def test_files_of_another_account_are_carried_over(root):
    need_root()
    (root / "2024.01.02/quote/latest").symlink_to("price")
    give(root, 0o770, 0o640, THIRD, READERS)
    (root / "sym").chmod(0o660)
    assert as_account(OTHER, lambda: replace_trade(root), [READERS]).warnings == []
    assert holds_new_trade(root) and (root / "2024.01.02/quote/latest").readlink() == Path("price")
    found = {(each.gid, each.mode) for each in access_in(root / "2024.01.02").values()}
    assert found == {(READERS, 0o770), (READERS, 0o640)}


@pytest.mark.parametrize(
    "foreign", [".", "sym", "2024.01.02", "2024.01.02/quote", "retick$", "retick$/staging"]
)
def test_what_we_may_not_change_is_refused_with_a_remedy_that_works(root, foreign):
    need_root()
    if foreign != ".":
        save_day(root, DAY, BOTH)
    give(root, 0o755, 0o644, OTHER, OTHER)
    give(root / foreign, 0o755, 0o644, THIRD, THIRD)
    before = files_of(root / "2024.01.02")
    with pytest.raises(RetickError, match="may not change") as caught:
        as_account(OTHER, lambda: replace_trade(root))
    assert files_of(root / "2024.01.02") == before
    follow_remedy(caught.value, "chown")
    assert as_account(OTHER, lambda: replace_trade(root)).warnings == []
    assert holds_new_trade(root)


def in_a_segment(root):
    segment = root.with_name("segment")
    segment.mkdir()
    (root / "2024.01.02").rename(segment / "2024.01.02")
    (root / "par.txt").write_text(f"{segment}\n")
    return segment


def test_a_segment_whose_parent_is_not_ours_keeps_our_folder_inside(root):
    need_root()
    segment = in_a_segment(root)
    for folder in root, segment:
        give(folder, 0o755, 0o644, OTHER, OTHER)
    loaded = Database(root)
    loaded.origins()
    assert as_account(OTHER, lambda: replace_trade(root)).warnings == []
    assert as_account(OTHER, lambda: save_day(root, NEXT, {"news": trades("a")})).warnings == []
    assert listing(segment) == ["2024.01.02", "2024.01.03", "retick$"]
    assert holds_new_trade(root, segment / "2024.01.02") and check(root).problems == []
    assert all_rows(loaded["trade"]) == trades("a")


def test_a_segment_that_is_a_bind_mount_is_swapped_within_it(root):
    segment = in_a_segment(root)

    def swap():
        subprocess.run(["mount", "--bind", segment, segment], check=True)
        return replace_trade(root)

    assert with_own_mounts(swap).warnings == []
    assert holds_new_trade(root, segment / "2024.01.02")


@pytest.mark.parametrize("redirects", ["on", "off"])
def test_a_lower_layer_of_an_overlay_is_swapped_or_refused_with_a_remedy_that_works(place, root, redirects):
    upper, work, merged = (place / name for name in ("upper", "work", "merged"))
    for folder in upper, work, merged:
        folder.mkdir()
    options = f"lowerdir={root},upperdir={upper},workdir={work},redirect_dir={redirects}"

    def swap():
        if subprocess.run(["mount", "-t", "overlay", "-o", options, "overlay", merged]).returncode:
            return None
        save_day(merged, NEXT, BOTH)
        try:
            replace_trade(merged)
        except RetickError as error:
            assert files_of(merged / "2024.01.02") == files_of(root / "2024.01.02")
            follow_remedy(error, "mv")
            return "refused", replace_trade(merged).warnings, holds_new_trade(merged)
        return "swapped", check(merged).problems, holds_new_trade(merged)

    outcome = with_own_mounts(swap)
    need(outcome, "no overlayfs here")
    assert outcome == ("swapped" if redirects == "on" else "refused", [], True)


def test_a_c_library_with_no_renameat2_can_swap(root, monkeypatch):
    class Musl:
        syscall, syncfs, sync_file_range = fs._LIBC.syscall, fs._LIBC.syncfs, fs._LIBC.sync_file_range

    monkeypatch.setattr(fs, "_LIBC", Musl)
    replace_trade(root)
    assert holds_new_trade(root)
    with pytest.raises(FileNotFoundError):
        fs.DISK.exchange(root / "missing", root / "sym")


def test_a_new_system_is_closed_to_other_accounts(place):
    retick("init", place / "system")
    assert Access.of(place / "system").mode == 0o750
