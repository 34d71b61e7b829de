import pytest

from tests.support.mariadb import mariadb_server
from tests.support.needs import odbc
from tests.support.postgres import postgres_server
from tests.support.tickerplant import tickerplant_thread
from tests.support.warehouse import (
    SCHEMA_TEXT,
    ModelIq,
    duckdb_warehouse,
    mariadb_warehouse,
    postgres_warehouse,
    sqlite_warehouse,
)


@pytest.fixture(scope="package")
def postgres():
    with postgres_server() as server:
        yield server


@pytest.fixture(scope="package")
def mariadb():
    with mariadb_server() as server:
        yield server


@pytest.fixture
def maria(tmp_path, mariadb):
    return mariadb_warehouse(tmp_path, mariadb)


@pytest.fixture
def tp(tmp_path):
    with tickerplant_thread(tmp_path / "tp", SCHEMA_TEXT) as running:
        yield running


@pytest.fixture
def duck(tmp_path):
    return duckdb_warehouse(tmp_path)


@pytest.fixture
def iq(tmp_path, monkeypatch):
    warehouse = sqlite_warehouse(tmp_path, '<SybaseIQ dsn="iq"/>')
    warehouse.loads = []
    monkeypatch.setattr(
        odbc(), "connect", lambda *_, **__: ModelIq(tmp_path / "archive.sqlite", warehouse.loads)
    )
    return warehouse


@pytest.fixture(params=["duck", "postgres", "postgres by odbc", "maria", "sqlite by odbc", "iq"])
def warehouse(request, tmp_path):
    if request.param.startswith("postgres"):
        return postgres_warehouse(tmp_path, request.getfixturevalue("postgres"), "odbc" in request.param)
    if request.param.startswith("sqlite"):
        return sqlite_warehouse(tmp_path)
    return request.getfixturevalue(request.param)
