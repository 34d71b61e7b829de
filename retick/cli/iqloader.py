"""`retick iqloader`, which is also `esp_iqloader`."""

from pathlib import Path
from typing import Annotated

import typer

from retick.cli.esp_common import (
    PROJECT_FORM,
    CaFile,
    Credentials,
    Encrypt,
    KeyFile,
    Spare,
    server_of,
    stop_requested,
)
from tickcore.errors import UsageError


def _print_version(is_asked: bool) -> None:
    if is_asked:
        from importlib.metadata import version

        print(f"esp_iqloader (Retick) {version('retick')}")
        raise typer.Exit


def iqloader(
    config_file: Annotated[
        Path, typer.Option("-f", metavar="FILE", help="The XML file of streams and target.")
    ],
    project: Annotated[
        str | None, typer.Option("-p", metavar=PROJECT_FORM, help="The tickerplant. -R needs none.")
    ] = None,
    follows: Annotated[bool, typer.Option("-D", help="Go on archiving changes, until Ctrl+C.")] = False,
    interval_s: Annotated[
        float, typer.Option("-T", metavar="SECONDS", min=0, help="With -D, the rest between commits.")
    ] = 1,
    keeps_history: Annotated[
        bool, typer.Option("-I", help="Archive a window's updates as inserts, and ignore its deletes.")
    ] = False,
    recovers: Annotated[
        bool, typer.Option("-R", help="Only archive the intermediate files of an interrupted run.")
    ] = False,
    first_day: Annotated[
        str | None, typer.Option("--from", metavar="DATE", help="Where a first run begins. Default: today.")
    ] = None,
    batch_rows: Annotated[
        int, typer.Option("-B", metavar="ROWS", min=1, help="Commit after this many updates and deletes.")
    ] = 1000,
    delimiter: Annotated[
        str | None,
        typer.Option("-d", metavar="CHAR", help="Between values in intermediate files. Default: 0x1f."),
    ] = None,
    line_end: Annotated[
        str | None,
        typer.Option("-l", metavar="CHAR", help="After each row in intermediate files. Default: \\n."),
    ] = None,
    precision: Annotated[
        int | None,
        typer.Option("-P", metavar="DIGITS", min=0, max=6, help="Round floats. Default: keep them exact."),
    ] = None,
    buffer_rows: Annotated[
        int,
        typer.Option("-q", metavar="ROWS", min=1001, help="Rows held in memory before they go to a file."),
    ] = 8000,
    wait_ms: Annotated[
        int,
        typer.Option("-W", metavar="MS", min=1000, help="Give up if the existing data stalls for this long."),
    ] = 30_000,
    credentials: Credentials = None,
    encrypt: Encrypt = False,
    key_file: KeyFile = None,
    ca_file: CaFile = None,
    spare: Spare = None,
    _swaps_bytes: Annotated[
        bool, typer.Option("-b", help="Does nothing: messages carry their byte order.")
    ] = False,
    _version: Annotated[
        bool, typer.Option("-v", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Archive streams into DuckDB, PostgreSQL, an ODBC source or SAP IQ, each row exactly once."""
    from tickcore.text.literals import parse_date
    from tickesp.iqloader import loader
    from tickesp.iqloader.config import read_config
    from tickesp.iqloader.lines import Delimiters
    from tickesp.iqloader.options import Options

    options = Options(
        follows=follows,
        interval_s=interval_s,
        keeps_history=keeps_history,
        first_day=parse_date(first_day) if first_day else None,
        batch_rows=batch_rows,
        buffer_rows=buffer_rows,
        wait_s=wait_ms / 1000,
        precision=precision,
        delimiters=Delimiters.of(delimiter, line_end),
    )
    config = read_config(config_file)
    if recovers:
        report = loader.recover(config, options)
    elif project is None:
        raise UsageError(f"name the tickerplant: -p {PROJECT_FORM}.")
    else:
        server = server_of(project, credentials, encrypt, key_file, ca_file, spare)
        with stop_requested() as stop:
            report = loader.archive(config, server, options, stop)
    print(report.text())
    raise typer.Exit(report.exit_code)
