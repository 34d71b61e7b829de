from datetime import date

import pytest

from tickcore.errors import UsageError
from tickcore.log.names import LogName, find_gaps, find_logs, in_order, interval_name, parse_name
from tickcore.log.records import HEADER

DAY = date(2024, 1, 2)


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("logs/sym2024.01.02", LogName("sym", DAY)),
        ("sym2024.01.02_0007.gz", LogName("sym", DAY, 7)),
        ("tp12024.01.02", LogName("tp1", DAY)),
        ("tplog_2024-01-02.log", LogName("tplog_", DAY)),
        ("stp1_trade20240102130000", LogName("stp1_trade", DAY, stamp="20240102130000")),
        ("stp1_2024.01.02/stp1_trade20240101220000", LogName("stp1_trade", DAY, stamp="20240101220000")),
        ("sym2024.13.45", LogName("sym2024.13.45")),
        ("oldlog1.gz", LogName("oldlog1")),
    ],
)
def test_a_name_gives_its_series_day_and_place(path, expected):
    assert parse_name(path) == expected


def test_logs_sort_by_day_then_interval_with_the_daily_log_last():
    names = [
        "b",
        "a",
        *(interval_name("sym", DAY, n) for n in (0, 9999, 10_000)),
        "sym2024.01.02",
        "sym2024.01.03",
    ]
    assert in_order(names[:1:-1] + names[:2]) == names


def test_missing_intervals_are_gaps():
    gaps = find_gaps(
        [*(interval_name("sym", DAY, n) for n in (1, 2, 6)), "sym2024.01.02", "x2024.01.02_0000"]
    )
    assert [gap.log for gap in gaps] == ["sym2024.01.02_0000", "sym2024.01.02_0003"]
    assert "sym2024.01.02_0005" in gaps[1].message


def test_a_folder_gives_each_data_log_once(tmp_path):
    (tmp_path / "retick$").mkdir()
    for name in "sym2024.01.02", "sym2024.01.02.gz", "old", "sym2024.01.02.rejects", "retick$/sym2024.01.01":
        (tmp_path / name).write_bytes(HEADER)
    (tmp_path / "sym.q").write_text("trade:([]a:())")
    assert [log.name for log in find_logs([tmp_path, tmp_path / "old"])] == ["old", "sym2024.01.02"]
    with pytest.raises(UsageError, match="no such log"):
        find_logs([tmp_path / "typo"])


def test_torqs_folders_lose_their_meta_tables_and_error_logs(corpus):
    names = [log.name for log in find_logs([corpus / "torq/logs/segmented", corpus / "torq/logs/stpnone"])]
    assert len(names) == 8
    assert not any("err" in name or "meta" in name for name in names)
