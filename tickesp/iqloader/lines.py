"""The delimiters of intermediate files, and reading such a file back."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass

from tickcore.errors import UsageError

NULL = "NULL"
_NAMED = {"\\t": "\t", "tab": "\t", "\\n": "\n", "\\r": "\r"}
_IN_VALUES = re.compile(r'[\w"\\.:+\- \0]|[^\0-\x7f]')


def _character(flag: str, text: str) -> str:
    if code := re.fullmatch(r"(?:0x|\\x)([0-9a-f]{2})", text, re.IGNORECASE):
        text = chr(int(code[1], 16))
    text = _NAMED.get(text.lower(), text)
    if len(text) != 1 or _IN_VALUES.match(text):
        raise UsageError(
            f"{flag} takes one ASCII character, such as |, \\t or 0x1f. It cannot be a letter, a digit, "
            'a space or one of _ " \\ . : + -.'
        )
    return text


@dataclass(frozen=True)
class Delimiters:
    column: str = "\x1f"
    line: str = "\n"

    @classmethod
    def of(cls, column: str | None, line: str | None) -> Delimiters:
        column = cls.column if column is None else _character("-d", column)
        line = cls.line if line is None else _character("-l", line)
        if column in f"\r\n{line}":
            raise UsageError("-d must differ from -l, and cannot be a line feed or a carriage return.")
        return cls(column, line)

    def lines(self, text: str) -> list[str]:
        """Each with its line end. One inside quotes ends no line."""
        return re.findall(rf'(?:"[^"]*+"|[^"{re.escape(self.line)}]++)*+{re.escape(self.line)}', text)

    def rows(self, text: str) -> Iterator[list[str | None]]:
        ends = re.escape(self.column + self.line)
        field = re.compile(rf'((?:"[^"]*+")++|[^{ends}]*+)[{ends}]')
        for line in self.lines(text):
            cells = field.findall(line) if '"' in line else line[:-1].split(self.column)
            yield [
                None if cell == NULL else cell[1:-1].replace('""', '"') if cell[:1] == '"' else cell
                for cell in cells
            ]

    def with_line_feeds(self, data: bytes) -> bytes:
        """The same rows for a database that knows no other line end."""
        parts = data.split(b'"')
        parts[::2] = [part.replace(self.line.encode(), b"\n") for part in parts[::2]]
        return b'"'.join(parts)
