"""A swap that may not link another account's files, and so copies them."""

import errno
from pathlib import Path

from tests.powercut.disk import Stopped
from tests.powercut.trial import mounted
from tests.support.databases import DAY, read_table, save_day, trades

BOTH = {"trade": trades("a"), "quote": trades("b")}


def test_a_swap_by_copying_survives_a_power_cut_at_any_call():
    outcomes = set()
    for number, (disk, folder) in enumerate(mounted(90)):
        save_day(folder, DAY, BOTH, fs=disk)
        disk.make_symlink(folder / "2024.01.02/quote/latest", Path("price"))
        disk.sync_everything(folder)
        calls = iter(range(number * 2))

        def fate(call, calls=calls):
            if next(calls, None) is None:
                raise Stopped
            return errno.EPERM if call.startswith("link") else None

        disk.fate = fate
        try:
            save_day(folder, DAY, {"trade": trades("z")}, fs=disk)
        except Stopped:
            outcomes.add("stopped")
        else:
            outcomes.add("finished")
        disk.restart()
        assert read_table(folder / "2024.01.02/trade", folder) in (trades("a"), trades("z"))
        assert read_table(folder / "2024.01.02/quote", folder) == trades("b")
        assert (folder / "2024.01.02/quote/latest").is_symlink()
    assert outcomes == {"stopped", "finished"}
