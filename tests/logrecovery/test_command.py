"""`retick recover` and `retick run`, as users run them."""

import json
import os
import pty
import subprocess
import sys

import pytest

from logrecovery.parameters import RecoveryParameters
from tests.support.commands import RETICK, retick
from tests.support.recovery import DAILY, m, quote, record
from tickcore.errors import UsageError
from tickcore.q.values import long


def test_the_report_goes_to_stdout_and_the_speedometer_to_stderr(site):
    site.log(m(1), m(2, "B"), quote(1), record("evil\n\x1b[2J", [long(1)]))
    done = retick(*site.arguments(), expect=3)
    assert done.stdout.startswith(f"2024.01.02: done, with problems -> {site.hdb}/2024.01.02\n")
    assert "trade             2 rows  saved" in done.stdout
    assert "\x1b" not in done.stdout
    assert "records: 4" in done.stderr


def test_flags_choose_rows_and_json_reports_them(site):
    site.log(m(1), m(2, "B"), m(3, "C"), quote(1))
    flags = ["--tables", "trade", "--syms", "B, C", "--block-size", 1, "--date", "2024-05-06", "--json"]
    (day,) = json.loads(retick(*site.arguments(), *flags).stdout)["days"]
    assert day["tables"] == {"trade": {"rows": 2, "outcome": "saved", "rejectedRecords": 0}}
    assert site.sizes("2024.05.06") == [2, 3]


def test_a_parameter_file_does_the_same(site):
    site.log(m(1))
    file = site.folder / "recover.q"
    file.write_text(
        f"template:`DS_LOG_RECOVERY\nschemaFile:`:sym.q\nhdbDirectory:`:hdb\nlogFileList:`:logs/{DAILY}"
    )
    retick("run", file)
    assert site.sizes() == [1]


def test_a_missing_log_is_wrong_usage(site):
    assert "no such log" in retick("recover", site.logs / "typo", "--hdb", site.hdb, expect=2).stderr
    assert not site.hdb.exists()


@pytest.mark.parametrize("command", ["recover", "backfill"])
def test_a_blank_list_of_tables_does_not_mean_all_of_them(site, command):
    site.log(m(1))
    done = retick(command, site.logs, "--hdb", site.hdb, "--tables", "", expect=2)
    assert "--tables names nothing" in done.stderr
    assert not site.hdb.exists()


def test_a_terminal_gets_a_progress_bar(site):
    site.log(m(1))
    screen, terminal = pty.openpty()
    command = [RETICK, *map(str, site.arguments())]
    environment = {**os.environ, "TERM": "xterm"}
    subprocess.run(command, stdout=subprocess.DEVNULL, stderr=terminal, env=environment, check=True)
    shown = os.read(screen, 1 << 16).decode()
    os.close(screen)
    os.close(terminal)
    assert "Replaying 2024.01.02" in shown
    assert "record-speed" not in shown


def test_the_default_path_loads_no_heavy_library():
    code = "import sys, logrecovery.process; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert not {"pyarrow", "polars", "asyncio", "rich"} & set(loaded.split())


@pytest.mark.parametrize(
    ("values", "said"),
    [
        ({"log_directory": None}, "logFileList"),
        ({"block_size": 0}, "greater than"),
        ({"compression": "zip"}, "gzip"),
        ({"mode": "intraday"}, "intradayDirectory"),
        ({"mode": "intraday", "intraday_directory": "hdb/today"}, "inside"),
        ({"schedule": "0 1 * * *", "date": "2024.01.02"}, "Remove date"),
    ],
)
def test_parameters_that_cannot_work_are_refused(values, said):
    with pytest.raises(UsageError, match=said):
        RecoveryParameters.build(**{"hdb_directory": "hdb", "log_directory": "logs"} | values)
