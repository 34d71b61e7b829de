"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

from tickcore.errors import UsageError

AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
KeyFile = Annotated[Path | None, typer.Option(metavar="FILE", help="Log in with this RSA private key.")]
CaFile = Annotated[Path | None, typer.Option(metavar="FILE", help="Use TLS, trusting these certificates.")]
Functions = Annotated[
    list[str] | None,
    typer.Option("--functions", metavar="A,B", help="Update functions besides upd and .u.upd."),
]


def split_names(lists: list[str] | None) -> list[str]:
    """Names as people type them: `a,b`, `a, b`, or q's `` `a`b ``."""
    words = (word.strip() for text in lists or () for word in text.replace("`", ",").split(","))
    return [word for word in words if word]


def chosen_names(flag: str, lists: list[str] | None) -> list[str]:
    """For a flag that narrows a job, where an unset shell variable must not come to mean everything."""
    names = split_names(lists)
    if lists and not names:
        raise UsageError(f"{flag} names nothing. Leave it out to take everything.")
    return names
