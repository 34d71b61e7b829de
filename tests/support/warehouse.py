"""Databases for the loader to write to, and running it in this process."""

import re
import sqlite3
import threading
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tests.support.needs import odbc
from tickcore.ipc.client import Client
from tickcore.ipc.frames import call_of
from tickcore.q.qtypes import QType
from tickcore.q.values import NIL, Table, string, symbol, symbols, vector
from tickesp.iqloader import loader
from tickesp.iqloader.config import read_config
from tickesp.iqloader.options import Options
from tickesp.server import EspServer

SCHEMA_TEXT = """\
trade:([]time:`timespan$();sym:`symbol$();price:`float$();size:`long$())
book:([sym:`symbol$()]size:`long$();note:())
"""


def change(tp, *changes):
    """Each change to `book` is an opcode, a sym, a size and perhaps a note."""
    ops, syms, sizes, notes = zip(*((*each, "")[:4] for each in changes), strict=True)
    rows = [symbols(syms), vector(QType.LONG, sizes), [string(note) for note in notes]]
    publish(tp, "book", rows, "".join(ops))


def publish(tp, stream, rows, ops):
    columns = [*rows.columns.values()] if isinstance(rows, Table) else rows
    with Client(tp.address) as client:
        client.request(call_of(".retick.publish", symbol(stream), columns, string(ops), NIL))


@dataclass
class Warehouse:
    folder: Path
    element: str
    connect: Any

    def query(self, statement):
        with closing(self.connect()) as connection:
            cursor = connection.execute(statement)
            rows = cursor.fetchall() if cursor.description else []
            connection.commit()
            return [tuple(row) for row in rows]

    def configure(self, *streams, archive=""):
        """A stream is a name, or its element's attributes."""
        elements = "".join(f"<Stream {each if '=' in each else f'name={each!r}'}/>" for each in streams)
        path = self.folder / "archive.xml"
        body = f"{self.element}<Streams>{elements}</Streams><Archive {archive}/>"
        path.write_text(f"<PlatformArchive>{body}</PlatformArchive>")
        return path

    def archive(self, tp, *streams, archive="", stop=None, **options):
        config = read_config(self.configure(*streams, archive=archive))
        return loader.archive(config, EspServer((tp.address,)), Options(**options), stop or threading.Event())


def duckdb_warehouse(folder):
    import duckdb

    return Warehouse(folder, "", lambda: duckdb.connect(folder / "archive.duckdb"))


def postgres_warehouse(folder, server, through_odbc=False):
    import psycopg

    if through_odbc:
        odbc("PostgreSQL Unicode")
    database = server.new_database()
    source = server.source(database)
    element = f'<ODBC dsn="{source}"/>' if through_odbc else f'<PostgreSQL dsn="{server.dsn(database)}"/>'
    return Warehouse(folder, element, lambda: psycopg.connect(server.dsn(database)))


def mariadb_warehouse(folder, server):
    database = server.new_database()
    return Warehouse(folder, f'<ODBC dsn="{server.source(database)}"/>', lambda: server.connect(database))


def sqlite_warehouse(folder, element=None):
    if not element:
        odbc("SQLite3")
    path = folder / "archive.sqlite"
    return Warehouse(
        folder, element or f'<ODBC dsn="DRIVER=SQLite3;Database={path}"/>', lambda: sqlite3.connect(path)
    )


class ModelIq:
    """A pyodbc connection to SQLite that also takes LOAD TABLE, by the rules in SAP IQ's manual."""

    _NAME = r'"(?:[^"]|"")+"'
    _COLUMN = rf"({_NAME}) '\\x([0-9a-f]{{2}})' NULL\('(\w+)'\)"
    _LOAD = rf"LOAD TABLE ({_NAME}) \((.*)\) (?:USING CLIENT FILE|FROM) '((?:[^']|'')+)' (.*)"
    _OPTION = (
        r"(QUOTES OFF|ESCAPES OFF|FORMAT ASCII|STRIP OFF|ON FILE ERROR ROLLBACK|ON PARTIAL INPUT ROW ROLLBACK"
        r"|WITH CHECKPOINT O(N|FF)|NOTIFY \d+|(MESSAGE|ROW) LOG '[^']*'|ONLY LOG UNIQUE, NULL)( |$)"
    )

    def __init__(self, path, loads):
        self._sqlite = sqlite3.connect(path, check_same_thread=False)
        self._loads = loads

    def __getattr__(self, name):
        return getattr(self._sqlite, name)

    def getinfo(self, _):
        return '"'

    def execute(self, statement, parameters):
        try:
            return (
                self._load(statement)
                if statement.startswith("LOAD")
                else self._sqlite.execute(statement, parameters)
            )
        except sqlite3.Error as error:
            raise odbc().Error(str(error)) from error

    def _load(self, statement):
        self._loads.append(statement)
        table, specification, path, options = re.fullmatch(self._LOAD, statement).groups()
        assert re.fullmatch(f"{self._COLUMN}(, {self._COLUMN})*", specification)
        assert re.fullmatch(f"({self._OPTION})+", options)
        assert "ESCAPES OFF" in options
        columns, rest = re.findall(self._COLUMN, specification), Path(path).read_bytes().decode()
        while rest:
            row = []
            for _, code, marker in columns:
                value, found, rest = rest.partition(chr(int(code, 16)))
                assert found, "a partial input row"
                row.append(
                    None if value == marker else value if "STRIP OFF" in options else value.rstrip(" ")
                )
            names = ", ".join(name for name, *_ in columns)
            self._sqlite.execute(f"INSERT INTO {table} ({names}) VALUES ({', '.join('?' * len(row))})", row)
