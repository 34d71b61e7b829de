"""`retick passwd`: maintain a users file."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from tickcore.errors import UsageError


def passwd(
    file: Annotated[Path, typer.Argument(help="The users file. It is made if it is missing.")],
    user: Annotated[str, typer.Argument(help="The user to add, change or remove.")],
    rights: Annotated[
        str | None,
        typer.Option(help="Any of publish,subscribe,admin. A new user gets publish,subscribe."),
    ] = None,
    key: Annotated[
        Path | None, typer.Option(help="An RSA public key (PEM) to log in with, in place of a password.")
    ] = None,
    keep_password: Annotated[bool, typer.Option("--keep-password", help="Change only the rights.")] = False,
    delete: Annotated[bool, typer.Option("--delete", help="Remove the user.")] = False,
) -> None:
    """Add, change or remove a user. The password is asked for, or read from stdin.

    Running servers see the change at the next login.
    """
    from tickcore.ipc.auth import users

    if not user or not user.isprintable() or user.startswith("#") or {":", " "} & set(user):
        raise UsageError("a user's name cannot be blank, start with # or hold a colon or a space.")
    known = users.read_users(file).get(user) if file.exists() else None
    if known is None and (delete or keep_password):
        raise UsageError(f"{file} has no user {user}.")
    if delete:
        users.write_user(file, user, None)
        print(f"Removed {user} from {file}.")
        return
    kept_rights = known.rights if known else users.DEFAULT_RIGHTS
    granted = kept_rights if rights is None else users.parse_rights(rights)
    if granted is None:
        raise UsageError("--rights takes publish, subscribe or admin, or several with commas between.")
    if key:
        from tickcore.ipc.auth.keys import read_public_key

        secret = users.key_secret(read_public_key(key))
    else:
        secret = known.secret if known and keep_password else users.hash_password(_ask_password())
    users.write_user(file, user, users.User(user, secret, granted))
    print(f"{'Changed' if known else 'Added'} {user} in {file}, with the rights {granted.label}.")


def _ask_password() -> str:
    if sys.stdin.isatty():
        password = str(typer.prompt("Password", hide_input=True, confirmation_prompt=True, err=True))
    else:
        password = sys.stdin.readline().rstrip("\r\n")
    if not password or not password.isprintable():
        raise UsageError("a password cannot be blank or hold control characters. Nothing was changed.")
    return password
