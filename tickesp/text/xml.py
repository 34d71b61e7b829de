"""Reads ESP XML: an empty element for each record, with its columns as attributes.

The input is cut at each `<`, and Expat is given one tag at a time. So a bad record fails alone, and no
document type ever reaches the parser: there are no entities to expand.
"""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain
from typing import NamedTuple
from xml.parsers import expat

import numpy as np
import pyarrow as pa

from tickcore.errors import DataError, LimitError
from tickcore.q.schema import TableSchema
from tickcore.q.values import from_name
from tickesp.records import BadRecord, RecordBatch
from tickesp.text.buffers import Texts, joined, matches
from tickesp.text.reading import (
    MAX_RECORD_BYTES,
    RawRecords,
    Reading,
    match_columns,
    no_such,
    typed_batch,
)
from tickesp.text.writing import BYTE_PLANE

_TAG = rb"""<(?!!--)(?:[^<>"']++|"[^<"]*+"|'[^<']*+')*+>"""
_TOKEN = re.compile(rb"%b(?:(?<!/>)\s*</[^<>]*>)?\s*|<!--.*?(?:-->\s*|\Z)|<[^<]*|[^<]+" % _TAG, re.DOTALL)
_ENDS_ITS_LINE = re.compile(rb"%b(?<=/>)\s*\n" % _TAG)
_NO_RECORD = re.compile(rb"\s*|(?:<!--.*-->|<\?.*\?>|</.*>|<!DOCTYPE[^\[]*>)\s*", re.DOTALL)
_BYTE_CHARACTER = re.compile(f"[{chr(BYTE_PLANE)}-{chr(BYTE_PLANE + 255)}]")
_OPS, _FLAGS, _DATE = "ESP_OPS", "ESP_FLAGS", "date"
_OWN_ATTRIBUTES = {name.casefold(): name for name in (_OPS, _FLAGS, "ESP_GDSequenceNo", _DATE)}
_MARKERS = [{_OPS: op} for op in "sewXl"]
_TAGS_FOR_EACH_PARSER = 10_000
_NOT_EMPTY = "the element is not empty. Give the columns as attributes, and end it with />"


class _RecordElement(NamedTuple):
    order: int
    line: int
    text: bytes
    attributes: dict[str, str]


class _TagParser:
    """Expat keeps every name it has met and gives up at an error, so it is renewed now and then."""

    def __init__(self) -> None:
        self._events: list[tuple[str, dict[str, str]] | None] = []
        self._renew()

    def _renew(self) -> None:
        self._parser = expat.ParserCreate("utf-8")
        self._parser.Parse(b"<records>")
        self._parser.StartElementHandler = lambda name, attributes: self._events.append((name, attributes))
        self._parser.EndElementHandler = lambda _: self._events.append(None)
        self._uses_left = _TAGS_FOR_EACH_PARSER

    def parse(self, tag: bytes) -> tuple[str, dict[str, str], bool]:
        """The name, the attributes, and whether the element is closed. ValueError gives a cause."""
        self._events.clear()
        self._uses_left -= 1
        if not tag.startswith(b"<") or not tag.rstrip().endswith(b">"):
            raise ValueError("this is not a record. Write each as <stream column='value'/>, with &lt; for <")
        try:
            self._parser.Parse(tag)
        except expat.ExpatError as error:
            self._renew()
            hint = "" if tag.isascii() else ". If the file is not UTF-8, name its encoding with --encoding"
            raise ValueError(f"the XML is not valid: {expat.ErrorString(error.code)}{hint}") from None
        if (is_open := len(self._events) != 2) or self._uses_left <= 0:
            self._renew()
        if not self._events or self._events[0] is None:
            raise ValueError("the XML is not valid: a quote or a tag is not closed")
        return *self._events[0], not is_open


@dataclass
class XmlReader:
    chunks: Iterable[bytes]
    reading: Reading

    def __post_init__(self) -> None:
        self._parser = _TagParser()
        self._line = 1
        self._order = 0

    def batches(self) -> Iterator[RecordBatch]:
        pending = b""
        for chunk in chain(self.chunks, [b""]):
            tokens = _TOKEN.findall(pending + chunk)
            pending = b""
            if chunk and not _ENDS_ITS_LINE.fullmatch(tokens[-1]):
                # The last may be cut short, and may yet turn out to close the one before.
                held = 1 if len(tokens) == 1 or tokens[-2].rstrip().endswith(b"/>") else 2
                tokens, pending = tokens[:-held], b"".join(tokens[-held:])
            yield self._read(tokens)
            if len(pending) > MAX_RECORD_BYTES:
                raise self._too_long()

    def _too_long(self) -> LimitError:
        return LimitError(
            f"{self.reading.source_name}, line {self._line}: an element or comment is longer than "
            f"{MAX_RECORD_BYTES >> 20} MiB, the limit for a record. Check that it is closed."
        )

    def _read(self, tokens: list[bytes]) -> RecordBatch:
        by_stream: dict[str, list[_RecordElement]] = {}
        bad_records = []
        for token in tokens:
            if len(token) > MAX_RECORD_BYTES:
                raise self._too_long()
            order, line = self._order, self._line
            self._order += 1
            self._line += token.count(b"\n") or token.count(b"\r")
            if not token[1:2].isalpha() and self._is_no_record(token, line):
                continue
            try:
                name, attributes, is_closed = self._parser.parse(token)
            except ValueError as error:
                bad_records.append(BadRecord(order, line, str(error), token))
                continue
            if name in self.reading.schema and not is_closed:
                bad_records.append(BadRecord(order, line, _NOT_EMPTY, token, name))
            elif name in self.reading.schema:
                if len(attributes) > 2 or not _is_marker(attributes):
                    by_stream.setdefault(name, []).append(_RecordElement(order, line, token, attributes))
            elif attributes and (is_closed or _OPS in attributes) and not _is_marker(attributes):
                bad_records.append(
                    BadRecord(order, line, no_such("stream", name, self.reading.schema), token)
                )
            elif not is_closed:
                self.reading.note(f"<{name[:40]}> is no stream, and is taken as a wrapper round the records")
        batches = [self._read_stream(name, elements) for name, elements in by_stream.items()]
        return RecordBatch.of(
            (part for batch in batches for part in batch.parts),
            chain(bad_records, *(batch.bad_records for batch in batches)),
        )

    def _is_no_record(self, token: bytes, line: int) -> bool:
        if _NO_RECORD.fullmatch(token):
            return True
        if token.startswith((b"<!DOCTYPE", b"<!ENTITY")):
            raise DataError(
                f"{self.reading.source_name}, line {line} declares entities, which are never expanded. "
                "Remove the DOCTYPE, and write their values in the records."
            )
        return False

    def _read_stream(self, name: str, elements: list[_RecordElement]) -> RecordBatch:
        table = self.reading.named_table(name)
        assert table is not None
        order, lines, texts, records = zip(*elements, strict=True)
        cells, causes = _columns_of(records, table)
        own = {
            key: cells.pop(key)
            for key in _OWN_ATTRIBUTES.values()
            if key not in table.column_names and key in cells
        }
        raw = RawRecords(
            table,
            cells,
            np.array(order),
            np.array(lines),
            quoted=dict.fromkeys(cells, np.ones(len(elements), np.bool_)),
            ops=own.get(_OPS),
            dates=own.get(_DATE),
            shines=matches(own[_FLAGS], "(?i)s") if _FLAGS in own else None,
            texts=pa.array(texts, pa.large_binary()),
            causes=causes,
        )
        return typed_batch(raw, self.reading)


def _is_marker(attributes: dict[str, str]) -> bool:
    return attributes in _MARKERS or (
        attributes.get(_OPS) == "C" and attributes.keys() == {_OPS, "SequenceNo"}
    )


def _columns_of(
    records: tuple[dict[str, str], ...], table: TableSchema
) -> tuple[dict[str, Texts], dict[int, str]]:
    """The values of each column and ESP attribute, and why some records cannot be used."""
    names = list(set().union(*records))
    meanings = {
        name: column or _OWN_ATTRIBUTES.get(name.casefold())
        for name, column in zip(names, match_columns(names, table), strict=True)
    }
    causes = {row: "the element has no attributes" for row, record in enumerate(records) if not record}
    if any(name != meaning for name, meaning in meanings.items()):
        renamed = [{meanings[name] or "": value for name, value in record.items()} for record in records]
        for row, (record, known) in enumerate(zip(records, renamed, strict=True)):
            if "" in known:
                unknown = next(name for name in record if not meanings[name])
                causes[row] = f"in {table.name} {no_such('column', unknown, table.column_names)}"
            elif len(known) < len(record):
                causes[row] = "a column is given twice"
        records = tuple(renamed)
    keys = sorted({meaning for meaning in meanings.values() if meaning})
    fields = pa.array(records, pa.struct([(key, pa.string()) for key in keys]))
    return {key: _bytes_of(fields.field(key)) for key in keys}, causes


def _bytes_of(values: pa.StringArray) -> Texts:
    def byte(match: re.Match[str]) -> str:
        return bytes([ord(match[0]) - BYTE_PLANE]).decode("ascii", "surrogateescape")

    texts = values.cast(pa.binary())
    if chr(BYTE_PLANE).encode()[0] not in joined(texts):
        return texts
    return pa.array(
        [value and from_name(_BYTE_CHARACTER.sub(byte, value)) for value in values.to_pylist()], pa.binary()
    )
