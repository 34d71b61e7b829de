from datetime import date, timedelta
from pathlib import Path
from zoneinfo import ZoneInfo

import pytest

from tickcore.config import parameters as p
from tickcore.config.analytics import AnalyticError, load_analytic
from tickcore.errors import UsageError


class Sample(p.Parameters):
    block_size: int = 5
    log_file_list: p.FilePaths = ()
    filter_list: p.Names = ()
    date: p.Day | None = None
    eod_time: p.TimeOfDay = timedelta()
    intraday_freq: p.Minutes = timedelta(hours=1)
    timezone: ZoneInfo = ZoneInfo("UTC")
    final_state_funct: p.Analytic = "dxEmptyFunctionNull"
    replace: bool = False
    password: str = ""


@pytest.fixture
def load(tmp_path):
    def load(text, *overrides):
        (tmp_path / "one.q").write_bytes(text.encode())
        return p.read_parameter_file(tmp_path / "one.q", overrides).validate(Sample)

    return load


def test_a_file_is_q_assignments_with_comments_and_continuations(load, tmp_path):
    parameters = load(
        "\ufefftemplate:`DS_TP   / which\r\nblockSize: 7; replace:1b\r\n"
        "logFileList:(`:logs/a2024.01.02;\r\n  `:/abs/b)\r\n"
        'filterList:`A`B.N\ndate:2024.01.02\neodTime:17:10:42\nintradayFreq:0D00:00:01.5\npassword:"a / b"\n'
        'timezone:`$"America/New_York"\nfinalStateFunct:"hooks.py:done"'
    )
    assert dict(parameters) == {
        "name": "one",
        "block_size": 7,
        "replace": True,
        "log_file_list": (tmp_path / "logs/a2024.01.02", Path("/abs/b")),
        "filter_list": ("A", "B.N"),
        "date": date(2024, 1, 2),
        "eod_time": timedelta(hours=17, minutes=10, seconds=42),
        "intraday_freq": timedelta(seconds=1.5),
        "password": "a / b",
        "timezone": ZoneInfo("America/New_York"),
        "final_state_funct": f"{tmp_path}/hooks.py:done",
    }


@pytest.mark.parametrize("blank", ["", "`", "()", "`$()", '""', "enlist `"])
def test_a_blank_value_is_the_default(load, blank):
    assert load(f"filterList:{blank}").filter_list == ()


@pytest.mark.parametrize(
    ("override", "field", "value"),
    [
        ("blockSize=9", "block_size", 9),
        ("filterList=A,B", "filter_list", ("A", "B")),
        ("filterList=`A`B", "filter_list", ("A", "B")),
        ("date=2024-01-02", "date", date(2024, 1, 2)),
        ("eodTime=17:00", "eod_time", timedelta(hours=17)),
        ("intradayFreq=5", "intraday_freq", timedelta(minutes=5)),
        ("password=007", "password", "007"),
        ("replace=1b", "replace", True),
    ],
)
def test_set_takes_q_or_plain_text(load, override, field, value):
    assert getattr(load("blockSize:7", override), field) == value


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("\nblocksize:7", "line 2: there is no parameter blocksize. The nearest is blockSize"),
        ("filtreList:`", "The nearest is filterList"),
        ("blockSize:`many", "line 1: blockSize: should be a valid integer"),
        ("blockSize:1\nblockSize:2", "line 2: blockSize is already set"),
        ("password:hunter2", "write a symbol as `word"),
        ('password:"hunter2" 5', "cannot read password"),
        ('system "rm -r hunter2"', "expected name:value"),
        ("eodTime:17", "should be a time of day"),
        ("date:20240102", "date: should be a valid date"),
        ("timezone:`Mars", "timezone: invalid timezone"),
    ],
)
def test_a_mistake_is_named_with_its_place_and_no_secret(load, text, message):
    with pytest.raises(UsageError, match=message) as caught:
        load(text)
    assert "hunter2" not in str(caught.value)


def test_analytics_of_one_file_share_its_globals(tmp_path):
    hooks = tmp_path / "hooks.py"
    hooks.write_text("seen = []\ndef add(x): seen.append(x)\ndef get(): return seen\ndef bad(): 1 / 0\n")
    load_analytic(f"{hooks}:add")(1)
    assert load_analytic(f"{hooks}:get")() == [1]
    with pytest.raises(AnalyticError, match="bad failed at line 4: ZeroDivisionError"):
        load_analytic(f"{hooks}:bad")()


def test_an_analytic_may_come_from_a_module():
    assert load_analytic("math:floor")(1.5) == 1


@pytest.mark.parametrize("name", ["dxNothing", "missing.py:f", "math:nothing", "math:pi"])
def test_a_missing_analytic_is_a_usage_error(name):
    with pytest.raises(UsageError, match=name):
        load_analytic(name)


def test_a_date_may_have_dashes_and_a_path_may_be_made_by_hsym(load):
    parameters = load('date: 2024-01-02\nlogFileList:hsym`$"/my logs/a"')
    assert (parameters.date, parameters.log_file_list) == (date(2024, 1, 2), (Path("/my logs/a"),))
