"""XML and delimited text, from a file or from standard input."""

import codecs
import fcntl
import sys
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from pathlib import Path

from tickcore.errors import DataError, UsageError
from tickcore.system.threads import read_ahead
from tickesp.playback.rejects import RejectStyle
from tickesp.playback.sources.source import Source
from tickesp.text.delimited import DelimitedReader
from tickesp.text.reading import Reading
from tickesp.text.xml import XmlReader

DELIMITED_CHUNK_BYTES = 4 << 20
XML_CHUNK_BYTES = 1 << 20
_PIPE_BYTES = 1 << 20
"""An unfinished record is scanned again with each chunk, and a pipe left as it is gives 64 KiB at a time."""


def read_chunks(path: Path | None, encoding: str | None, size_bytes: int) -> Iterator[bytes]:
    """Text as soon as it can be had, in UTF-8. With no `encoding` its bytes are taken as they are."""
    with open(path or sys.stdin.fileno(), "rb", buffering=0, closefd=path is not None) as file:
        with suppress(OSError):  # It is no pipe, or may not grow.
            fcntl.fcntl(file, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)
        chunks: Iterator[bytes] = iter(lambda: file.read(size_bytes), b"")
        try:
            if encoding is not None:
                chunks = map(str.encode, codecs.iterdecode(chunks, encoding))
            first = next(chunks, b"")
            if first.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE, b"PK\x03\x04", b"\x1f\x8b")):
                raise DataError(
                    f"{path or 'standard input'} is UTF-16, a workbook or an archive. "
                    "Give --encoding utf-16, or save it as plain text."
                )
            yield from filter(None, chain([first.removeprefix(codecs.BOM_UTF8)], chunks))
        except LookupError:
            raise UsageError(f"--encoding: there is no encoding {encoding}. Try cp1252 or utf-16.") from None
        except UnicodeError as error:
            raise DataError(f"{path or 'standard input'} is not in {encoding}: {error}.") from None


def xml_source(chunks: Iterator[bytes], reading: Reading) -> Source:
    batches = read_ahead(XmlReader(chunks, reading).batches(), 1)
    return Source(reading.source_name, batches, RejectStyle("line", is_xml=True))


def delimited_source(chunks: Iterator[bytes], reading: Reading, delimiter: str | None) -> Source:
    reading = replace(reading, dialect=replace(reading.dialect, guards_formulas=True))
    reader = DelimitedReader(chunks, reading, delimiter)
    style = RejectStyle("line", header=reader.layout.header)
    return Source(reading.source_name, reader.batches(), style)


def text_source(chunks: Iterator[bytes], reading: Reading) -> Source:
    """For text whose kind was not named: XML begins with a tag."""
    first = next(chunks, b"")
    if first.lstrip().startswith(b"<"):
        return xml_source(chain([first], chunks), reading)
    return delimited_source(chain([first], chunks), reading, None)
