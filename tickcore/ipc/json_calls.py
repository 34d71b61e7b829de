"""Calls whose one argument and whose reply are strings of JSON, checked against a type on arrival.

The standard library reads and writes the text, and msgspec only converts it. msgspec's own JSON refuses the
lone surrogates that stand for a name's bytes where they are not UTF-8.
"""

import json
from typing import Any, Generic, TypeVar

import msgspec

from tickcore.errors import DataError
from tickcore.ipc.frames import call_of
from tickcore.q.values import NIL, Value, string, text_of

A = TypeVar("A")
R = TypeVar("R")


def to_json_text(message: object) -> Value:
    return string(json.dumps(msgspec.to_builtins(message, enc_hook=_plain)))


def _plain(value: object) -> object:
    """msgspec takes no subclass of a built-in type, such as the strings in a user's NumPy array of syms."""
    for kind in str, int, float:
        if isinstance(value, kind):
            return kind(value)
    raise TypeError(f"{type(value).__name__} cannot be sent as JSON")


def from_json_text(text: Value, expected: Any, context: str) -> Any:
    """`::` and `()` stand for null. `context` begins the DataError if the text is not an `expected`."""
    try:
        document = None if text in (NIL, []) else json.loads(text_of(text) or "")
    except (ValueError, RecursionError):
        raise DataError(f"{context}: expected a string of JSON") from None
    return convert(document, expected, context)


def convert(document: object, expected: Any, context: str) -> Any:
    """The same, for JSON that has been parsed."""
    try:
        return msgspec.convert(document, expected)
    except (msgspec.ValidationError, UnicodeError) as error:
        raise DataError(f"{context}: {str(error)[:300]}") from None


class JsonCall(Generic[A, R]):
    """A call's name, and the types that it takes and gives. One that takes None has no argument."""

    def __init__(self, name: str, takes: Any = None, gives: Any = None) -> None:
        self.name, self.takes, self.gives = name, takes, gives

    def request(self, argument: A | None) -> Value:
        return call_of(self.name) if argument is None else call_of(self.name, to_json_text(argument))

    def read_argument(self, text: Value) -> A:
        argument: A = from_json_text(text, self.takes, f"{self.name} cannot use its argument")
        return argument

    def read_reply(self, text: Value) -> R:
        try:
            reply: R = from_json_text(text, self.gives, f"cannot use the reply to {self.name}")
        except DataError as error:
            raise DataError(
                f"{error}. If that process runs another version of Retick, upgrade all of a system's "
                "processes together."
            ) from None
        return reply
