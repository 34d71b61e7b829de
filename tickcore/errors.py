"""The exceptions that users see, split by whose fault it was, and the exit codes of every command."""

import importlib
import re
from enum import IntEnum
from types import ModuleType


class ExitCode(IntEnum):
    CLEAN = 0
    FAILED = 1
    USAGE = 2
    SET_ASIDE = 3


class RetickError(Exception):
    """A failure whose message says what happened, where, and what to do next."""

    exit_code = ExitCode.FAILED


class UsageError(RetickError):
    """A flag, parameter, schema or argument is wrong."""

    exit_code = ExitCode.USAGE


class DataError(RetickError):
    """Bytes or values from a file or a peer cannot be used."""


class LimitError(DataError):
    """Input is past a stated limit."""


class UnsupportedError(DataError):
    """A file may well be whole, but is in a form that we cannot read."""


class PeerError(RetickError):
    """Another process cannot be reached, refused us or stopped answering."""


class QError(RetickError):
    """An error as kdb+ IPC carries it. A handler raises it to send it; a client raises it on receipt."""


class TaggedError(QError):
    """An error whose type survives IPC, so that a client can act on it. It travels as `tag: reason`."""

    tag: str

    def __str__(self) -> str:
        return f"{self.tag}: {self.args[0]}"


class AccessError(TaggedError):
    """The user lacks a right."""

    tag = "access"


class StaleRouteError(TaggedError):
    """A database does not hold the rows that a query was routed to it for. Ask what it holds, and retry."""

    tag = "stale route"


class SpareBehindError(TaggedError):
    """A hot spare has not reached the position that a subscriber asks for. It may do, so try again."""

    tag = "not yet"


class OtherLogsError(TaggedError):
    """A subscriber's position is not in this tickerplant's logs, and never will be."""

    tag = "other logs"


_BY_TAG = {kind.tag: kind for kind in TaggedError.__subclasses__()}
_TAGGED = rf"( *)({'|'.join(_BY_TAG)}): "


def error_to_text(error: RetickError) -> str:
    """kdb+ IPC carries an error only as text. A space goes before any that would pass for a tagged one."""
    text = str(error)
    return f" {text}" if not isinstance(error, TaggedError) and re.match(_TAGGED, text) else text


def error_from_text(text: str) -> QError:
    """The reverse, for a client."""
    if (found := re.match(_TAGGED, text)) is None:
        return QError(text)
    return QError(text[1:]) if found[1] else _BY_TAG[found[2]](text[found.end() :])


def describe_os_error(error: OSError) -> str:
    place = f"{error.filename}: " if error.filename else ""
    return f"{place}{error.strerror or error}"


def import_extra(module: str, extra: str) -> ModuleType:
    """Import a library that only one feature needs, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise RetickError(
            f'{module} cannot be loaded ({error}). In a Retick checkout, run: pip install ".[{extra}]"'
        ) from error
