"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
KeyFile = Annotated[Path | None, typer.Option(metavar="FILE", help="Log in with this RSA private key.")]
CaFile = Annotated[Path | None, typer.Option(metavar="FILE", help="Use TLS, trusting these certificates.")]
Functions = Annotated[
    list[str] | None,
    typer.Option("--functions", metavar="A,B", help="Update functions besides upd and .u.upd."),
]
