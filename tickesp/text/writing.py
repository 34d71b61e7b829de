"""Records and markers as ESP XML or delimited text."""

import re
from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tickcore.errors import DataError, UsageError
from tickcore.q.schema import TableSchema
from tickcore.q.values import Array, Table, from_name, to_name
from tickesp.text.buffers import Texts, matches, replaced, texts_of
from tickesp.text.formats import TEXT_TYPES, format_column

BYTE_PLANE = 0x10FE00
"""XML cannot hold control characters, or bytes that are not UTF-8. Byte N is this character plus N."""

_PLAIN_IN_XML = r"^[ !#-%'-;=?-~]*$"
_NAMED = {"&": "&amp;", "<": "&lt;", ">": "&gt;", '"': "&quot;", "\t": "&#9;", "\n": "&#10;", "\r": "&#13;"}
_SPECIAL_IN_XML = re.compile('[&<>"\x00-\x1f\udc80-\udcff\ufffe\uffff\U0010fe00-\U0010feff]')


class Format(ABC):
    @abstractmethod
    def lines(
        self,
        table: TableSchema,
        rows: Table,
        ops: Array,
        sequences: Array | None = None,
        shines: Array | None = None,
    ) -> Texts:
        """One for each row. `sequences` makes them guaranteed-delivery records."""

    @abstractmethod
    def marker(self, stream: str, op: str, sequence: int | None = None) -> bytes: ...


def checked_delimiter(text: str) -> str:
    delimiter = "\t" if text in (r"\t", "tab") else text
    if len(delimiter) != 1 or not delimiter.isascii() or delimiter.isalnum() or delimiter in "\"'_\r\n\0":
        raise UsageError(f"{text!r} cannot be a delimiter. Give one ASCII character such as , ; | or \\t.")
    return delimiter


def quote(texts: Texts, delimiter: str) -> Texts:
    """RFC 4180 fields. Null is nothing, and the empty string is two quotes."""
    needs_quotes = pc.match_substring_regex(texts, rf"""^$|^[ ']| $|["\r\n\t,;\x{ord(delimiter):02x}]""")
    if pc.any(needs_quotes).as_py():
        texts = pc.if_else(needs_quotes, _join(b'"', replaced(texts, '"', '""'), b'"'), texts)
    return pc.fill_null(texts, b"")


@dataclass(frozen=True)
class Delimited(Format):
    delimiter: str = ","

    def lines(
        self,
        table: TableSchema,
        rows: Table,
        ops: Array,
        sequences: Array | None = None,
        shines: Array | None = None,
    ) -> Texts:
        if shines is not None and shines.any():
            raise DataError("delimited text cannot mark a record as shine-through. Write XML instead.")
        fields = [table.name.encode(), _letters(ops), *([] if sequences is None else [_digits(sequences)])]
        for column in table.columns:
            texts = format_column(rows[column.name], column.qtype, guards_formulas=True)
            may_need_quotes = column.qtype in TEXT_TYPES or self.delimiter in "+-.:"
            fields.append(quote(texts, self.delimiter) if may_need_quotes else pc.fill_null(texts, b""))
        return _join(pc.binary_join_element_wise(*fields, self.delimiter.encode()), b"\n")

    def marker(self, stream: str, op: str, sequence: int | None = None) -> bytes:
        return (
            self.delimiter.join([stream, op, *([] if sequence is None else [str(sequence)])]).encode() + b"\n"
        )


class Xml(Format):
    def lines(
        self,
        table: TableSchema,
        rows: Table,
        ops: Array,
        sequences: Array | None = None,
        shines: Array | None = None,
    ) -> Texts:
        pieces = [f'<{table.name} ESP_OPS="'.encode(), _letters(ops), b'"']
        if sequences is not None:
            pieces += [b' ESP_FLAGS="g" ESP_GDSequenceNo="', _digits(sequences), b'"']
        elif shines is not None:
            pieces.append(pc.if_else(pa.array(shines), b' ESP_FLAGS="s"', b""))
        for column in table.columns:
            texts = format_column(rows[column.name], column.qtype, guards_formulas=False)
            values = _attribute_values(texts) if column.qtype in TEXT_TYPES else texts
            pieces.append(pc.fill_null(_join(f' {column.name}="'.encode(), values, b'"'), b""))
        return _join(*pieces, b"/>\n")

    def marker(self, stream: str, op: str, sequence: int | None = None) -> bytes:
        number = "" if sequence is None else f' SequenceNo="{sequence}"'
        return f'<{stream} ESP_OPS="{op}"{number} />\n'.encode()


def _attribute_values(texts: Texts) -> Texts:
    def reference(match: re.Match[str]) -> str:
        return _NAMED.get(match[0]) or "".join(f"&#x{BYTE_PLANE + byte:X};" for byte in from_name(match[0]))

    if matches(pc.fill_null(texts, b""), _PLAIN_IN_XML).all():
        return texts
    values = [text and _SPECIAL_IN_XML.sub(reference, to_name(text)).encode() for text in texts.to_pylist()]
    return pa.array(values, pa.binary())


def _join(*pieces: Texts | bytes) -> Texts:
    return pc.binary_join_element_wise(*pieces, b"")


def _letters(ops: Array) -> Texts:
    return texts_of(np.arange(len(ops) + 1), np.ascontiguousarray(ops)).cast(pa.binary())


def _digits(numbers: Array) -> Texts:
    return pa.array(numbers).cast(pa.string()).cast(pa.binary())
