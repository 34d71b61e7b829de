"""The options of SAP IQ's LOAD TABLE that a configuration may set.

The checkpoint counts every row of a file as archived, so only options that neither change nor skip a row are
let through. A value is matched whole, since more words in it would be more options.
"""

import re
from collections.abc import Mapping

_FIXED = {
    "QUOTES": "OFF",
    "ESCAPES": "OFF",
    "FORMAT": "ASCII",
    "STRIP": "OFF",
    "ON FILE ERROR": "ROLLBACK",
    "ON PARTIAL INPUT ROW": "ROLLBACK",
}
_SWITCH = "ON|OFF", "ON or OFF"
_NUMBER = "[0-9]+", "a whole number"
_STRING = r"'([^'\\]|''|\\[^'])*'", "one string in single quotes"
_LOGGED = "(CHECK|ALL|NULL|UNIQUE|DATA VALUE|FOREIGN KEY|WORD)"
_ALLOWED = {
    "CHECK CONSTRAINTS": _SWITCH,
    "DEFAULTS": _SWITCH,
    "WITH CHECKPOINT": _SWITCH,
    "BLOCK FACTOR": _NUMBER,
    "BLOCK SIZE": _NUMBER,
    "BYTE ORDER": ("NATIVE|HIGH|LOW", "NATIVE, HIGH or LOW"),
    "NOTIFY": _NUMBER,
    "WORD SKIP": _NUMBER,
    "MESSAGE LOG": _STRING,
    "ROW LOG": _STRING,
    "ONLY LOG": (f"{_LOGGED}( *, *{_LOGGED})*", "a list such as UNIQUE, DATA VALUE"),
    "LOG DELIMITED BY": _STRING,
} | {name: (value, f"{value}, or rows would change") for name, value in _FIXED.items()}
"""Each option's pattern, and the same in words."""

_FLAGS = {"DELIMITED BY": "-d", "ROW DELIMITED BY": "-l"}


def objection(name: str, value: str) -> str | None:
    if name in _FLAGS:
        return f"the LOAD TABLE option {name} cannot be set. Use {_FLAGS[name]}."
    if name not in _ALLOWED:
        return (
            f"the LOAD TABLE option {name} could change rows or leave them out. Remove it. "
            f"These may be set: {', '.join(name for name in _ALLOWED if name not in _FIXED)}."
        )
    pattern, words = _ALLOWED[name]
    if not re.fullmatch(pattern, value, re.IGNORECASE):
        return f"the LOAD TABLE option {name} must be {words}. Give each option an <Option> of its own."
    return None


def clauses(options: Mapping[str, str]) -> str:
    return " ".join(f"{name} {value}" for name, value in {**options, **_FIXED}.items())
