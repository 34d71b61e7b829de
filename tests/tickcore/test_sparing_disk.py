import os
from types import SimpleNamespace

import pytest

from tickcore.system.sparing_disk import RESERVE_BYTES, RESERVE_INODES, NoRoom, SparingDisk


@pytest.fixture
def free(monkeypatch):
    """What a disk of 4 TB says that it has free."""
    disk = SimpleNamespace(
        f_frsize=4096, f_blocks=1 << 30, f_bavail=1 << 29, f_files=1 << 26, f_favail=1 << 25
    )
    monkeypatch.setattr(os, "statvfs", lambda _: disk)
    monkeypatch.setattr(os, "fstatvfs", lambda _: disk)
    return disk


@pytest.mark.parametrize(("block_count", "reserve_bytes"), [(1 << 30, RESERVE_BYTES), (20 << 8, 1 << 20)])
def test_the_last_bytes_are_left_for_the_logs(tmp_path, free, block_count, reserve_bytes):
    disk = SparingDisk([tmp_path])
    free.f_blocks, free.f_bavail = block_count, reserve_bytes // 4096 + 1
    with disk.create(tmp_path / "a") as file:
        file.append(bytes(4096))
        free.f_bavail -= 1
        for _ in range(2):
            with pytest.raises(NoRoom, match=f"last {reserve_bytes >> 20:,} MB .* kept for the logs"):
                file.append(b"x")
    with disk.create(tmp_path / "a") as file:
        file.append(b"written again")
    assert (tmp_path / "a").read_bytes() == b"written again"


def test_the_last_inodes_are_left_for_the_logs(tmp_path, free):
    disk = SparingDisk([tmp_path])
    free.f_favail = RESERVE_INODES + 1
    disk.make_folder(tmp_path / "locks")
    free.f_favail -= 1
    for make in (disk.make_folder, disk.create):
        with pytest.raises(NoRoom, match="last 10,000 inodes"):
            make(tmp_path / "a")
    disk.open(tmp_path / "locks/a").close()


def test_a_disk_without_the_logs_may_be_filled(tmp_path, free):
    free.f_bavail = free.f_favail = 1
    SparingDisk([tmp_path / "elsewhere"]).replace_file(tmp_path / "a", b"rows")
    assert (tmp_path / "a").read_bytes() == b"rows"
