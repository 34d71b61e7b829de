"""Kills, full disks, rivals and hostile logs."""

import errno
import itertools
import resource
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from hdb.write.store import Store
from retick.demo.market import log_records
from scripts.benchmarks.harness import Bench
from tests.support.commands import RETICK, retick
from tests.support.databases import trades
from tests.support.needs import ROOT
from tests.support.recovery import DAY, FailingDisk, declaring, m, quote, record

# Kills a fresh copy of the recovery at each of its file operations in turn, and keeps what it left.
KILLER = """
import os, shutil, signal, sys
from pathlib import Path
from tests.support.recovery import FailingDisk, Site
site = Site(Path(sys.argv[1]))
site.recovery()
for step in range(10**6):
    hdb = shutil.copytree(site.hdb, site.folder / "killed" / str(step))
    if not (child := os.fork()):
        disk = FailingDisk(step, lambda: os.kill(os.getpid(), signal.SIGKILL))
        os._exit(site.recovery(hdb_directory=hdb, fs=disk, block_size=2).run().exit_code)
    if os.waitpid(child, 0)[1] != signal.SIGKILL:
        break
"""


def partition(site):
    return {name: data for name, data in site.files().items() if name != "sym"}


@pytest.fixture
def versions(site):
    """An HDB recovered from part of a log, the partition's files then, and those that the whole log gives."""
    records = [m(1), quote(1), m(2, "B"), m(3), quote(2, "C"), m(4, "D"), m(5)]
    site.log(*records[:2])
    site.recover()
    old, first = partition(site), site.hdb
    site.log(*records)
    site.hdb = shutil.copytree(first, site.folder / "whole")
    site.recover()
    new, site.hdb = partition(site), first
    return old, new


def test_sigkill_at_any_step_leaves_the_old_partition_or_the_new_and_a_second_run_finishes(site, versions):
    subprocess.run([sys.executable, "-c", KILLER, site.folder], cwd=ROOT, check=True)
    outcomes = []
    for left in (site.folder / "killed").iterdir():
        site.hdb = left
        outcomes.append(versions.index(partition(site)))
        site.recover()
        assert partition(site) == versions[1]
        assert site.sizes() == [1, 3, 5, 2, 4]
        assert not list(site.hdb.glob("retick$/staging/*"))
    assert outcomes.count(0) > 20
    assert outcomes.count(1) > 1


def test_a_disk_that_fills_at_any_step_leaves_the_old_partition_or_the_new(site, versions):
    def full():
        raise OSError(errno.ENOSPC, "No space left on device")

    first = site.hdb
    for step in itertools.count():
        site.hdb = shutil.copytree(first, site.folder / str(step))
        disk = FailingDisk(step, full)
        (report,) = site.recovery(fs=disk, block_size=2).run().days
        assert partition(site) in (versions if report.error else versions[1:])
        if not disk.has_failed:
            break
        if report.exit_code:
            assert "No space left" in (report.error or " ".join(report.problems))
        site.recover()
        assert partition(site) == versions[1]
    assert step > 20


def test_recoveries_into_one_hdb_at_once_all_come_out_right(site):
    syms = {day: [f"{day}_{number}" for number in range(300)] + ["SHARED"] for day in (1, 2)}
    for day, names in syms.items():
        site.log(record("trade", trades(" ".join(names))), name=f"sym2024.01.0{day}")
    dates = ["2024.01.01", "2024.01.02", "2024.01.02"]
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda date: retick(*site.arguments(), "--date", date), dates))
    for day, names in syms.items():
        assert site.table("trade", f"2024.01.0{day}")["sym"].tolist() == sorted(map(str.encode, names))
    assert len(site.symbols()) == 601


def capped(megabytes):
    return lambda: resource.setrlimit(resource.RLIMIT_AS, (megabytes << 20,) * 2)


def test_hostile_records_are_set_aside_under_a_memory_cap(site):
    nested = record("trade", [])[:-6] + b"\0\0\1\0\0\0" * 100_000 + b"\xff\1"
    site.log(m(1), declaring(2_000_000_000), m(2), m(3), nested, m(4), m(5))
    done = retick(*site.arguments(), expect=3, preexec_fn=capped(1024))
    assert site.sizes() == [1, 2, 3, 4, 5]
    assert "kept aside" in done.stdout


def test_memory_follows_the_block_and_not_the_log_even_if_one_sym_has_most_rows(site):
    syms = " ".join([*["BUSY"] * 45_000, *(f"S{number}" for number in range(5000))])
    records = log_records("trade", trades(syms), 1000)
    peaks_mb = []
    for copies in (20, 200):
        site.log(*[records] * copies)
        peaks_mb.append(
            Bench(site.folder).command([RETICK, *site.arguments(), "--block-size", 50_000]).peak_mb
        )
        assert Store(site.hdb).existing(DAY, "trade").row_count == 50_000 * copies
        shutil.rmtree(site.hdb)
    shutil.rmtree(site.logs)
    assert peaks_mb[1] - peaks_mb[0] < len(records) * 200 / 1e6 / 10
