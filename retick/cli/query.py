"""`retick query`: q-sql against a running process, or straight from a database folder."""

import math
import sys
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from retick.cli.options import CaFile, KeyFile

if TYPE_CHECKING:
    from tickcore.ipc.auth.login import Login
    from tickcore.q.values import Value


class OutputFormat(StrEnum):
    TABLE = "table"
    CSV = "csv"
    JSON = "json"


def query(
    place: Annotated[
        str, typer.Argument(metavar="ADDRESS|DIR", help="[host]:port[:user:password], or a database folder.")
    ],
    text: Annotated[
        str,
        typer.Argument(metavar="'Q-SQL'", help="The query, in single quotes, or - to read it from stdin."),
    ],
    output: Annotated[
        OutputFormat, typer.Option("--format", case_sensitive=False, help="How to print it.")
    ] = OutputFormat.TABLE,
    as_csv: Annotated[bool, typer.Option("--csv", help="Short for --format csv.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Short for --format json.")] = False,
    rows: Annotated[
        int, typer.Option(metavar="N", min=1, help="The most rows a table shows. CSV and JSON hold all.")
    ] = 100,
    timeout: Annotated[
        float | None, typer.Option(metavar="SECONDS", min=0.001, help="Give up after this long.")
    ] = None,
    key_file: KeyFile = None,
    ca_file: CaFile = None,
) -> None:
    """Run a q-sql query on a gateway, RDB or HDB process, or on a database folder."""
    from retick.cli import render
    from tickcore.errors import UsageError
    from tickcore.ipc.address import is_address
    from tickcore.ipc.auth.login import Login

    chosen = {OutputFormat.CSV} if as_csv else set()
    chosen |= {OutputFormat.JSON} if as_json else set()
    if len(chosen | ({output} - {OutputFormat.TABLE})) > 1:
        raise UsageError("ask for one format: --csv, --json or --format.")
    text = sys.stdin.read() if text == "-" else text
    if not text.strip():
        raise UsageError("the query is empty. Put it in single quotes: 'select count i by sym from trade'.")
    if is_address(place) and not Path(place).is_dir():
        value = _ask(place, text, Login(key_file=key_file, ca_file=ca_file), timeout)
    else:
        value = _read(Path(place), text, timeout)
    match next(iter(chosen), output):
        case OutputFormat.TABLE:
            render.show(value, rows)
        case OutputFormat.CSV:
            sys.stdout.buffer.writelines(render.csv_chunks(value))
        case OutputFormat.JSON:
            sys.stdout.writelines(render.json_chunks(value))


def _ask(address: str, text: str, login: "Login", timeout_s: float | None) -> "Value":
    from tickcore.ipc.address import parse_address
    from tickcore.ipc.auth.login import DEFAULT_TIMEOUT_S
    from tickcore.ipc.client import Client
    from tickcore.q.values import string

    with Client(parse_address(address), login, timeout_s or DEFAULT_TIMEOUT_S) as client:
        client.timeout_s = timeout_s
        return client.request(string(text))


def _read(folder: Path, text: str, timeout_s: float | None) -> "Value":
    from hdb.read.database import Database
    from tickquery import engine
    from tickquery.budget import Budget, Limits

    database = Database(folder)
    database.require()
    limits = Limits(timeout_s or math.inf, guards_memory=True, max_memory_bytes=sys.maxsize)
    return engine.query(text, database, budget=Budget(limits))
