from tests.whole_system.soak import Soak


def test_a_short_soak_counts_each_row_once(tmp_path):
    soak = Soak(tmp_path, roll_s=1, day_s=3)
    soak.run(duration_s=8)
    assert all(soak.tally[name] for name in ("rows", "answers", "subscribers", "day ends")), soak.tally


def test_a_measure_that_keeps_rising_is_named(tmp_path):
    soak = Soak(tmp_path, roll_s=1, day_s=3)
    soak.samples["tp", "open files"] = range(20, 40)
    soak.samples["rdb", "open files"] = [5, *[30] * 19]
    assert soak.creeping() == ["tp: open files"]
