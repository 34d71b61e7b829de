"""Writes a source's records as a tickerplant log, as XML or as delimited text."""

import logging
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa

from tickcore.errors import UsageError
from tickcore.log.records import HEADER
from tickcore.log.sidecar import sidecar_path
from tickcore.plural import counted
from tickcore.protocol.opcodes import Publication, Resolution, order_of_changes, resolve_stream
from tickcore.system.fs import DISK, FileSystem
from tickerplant.ingest._chunks import TableLayout
from tickerplant.ingest.validation import Encoder
from tickesp.playback.rejects import Rejects, unused_path
from tickesp.playback.sources.connection import TEXT, SourceConnection
from tickesp.playback.sources.logs import as_logged, shining
from tickesp.playback.sources.source import Source
from tickesp.playback.timeline import Timeline
from tickesp.records import RecordBatch, Records
from tickesp.text.buffers import joined
from tickesp.text.writing import Delimited, Format, Xml

_log = logging.getLogger(__name__)

_KINDS_BY_SUFFIX = {".xml": "espxml", ".csv": "espdlm", ".dlm": "espdlm", ".tsv": "espdlm", ".txt": "espdlm"}


def with_kind(text: str) -> SourceConnection:
    """A bare file name is text if it ends as text files do, and otherwise a log."""
    connection = SourceConnection.parse(text)
    if connection.kind != TEXT or connection.path is None:
        return connection
    suffix = connection.path.suffix.lower()
    return SourceConnection(
        _KINDS_BY_SUFFIX.get(suffix, "binary"), connection.path, "\t" if suffix == ".tsv" else None
    )


@dataclass
class _LogEncoder:
    """Records are tables with named columns, so that the log can be recovered without a schema."""

    dropped_count: int = 0

    def __call__(self, batch: RecordBatch) -> bytes:
        if not batch.parts:
            return b""
        schema = {part.stream: part.table.as_logged() for part in batch.parts}
        encoder = Encoder(
            schema, [TableLayout(table, 0, False) for table in schema.values()], include_columns=True
        )
        resolutions = list(map(_logged, batch.parts))
        self.dropped_count += sum(resolution.dropped_count for resolution in resolutions)
        parts = {
            number: (part.stream, resolution.changes)
            for number, (part, resolution) in enumerate(zip(batch.parts, resolutions, strict=True))
            if len(resolution.changes)
        }
        order = order_of_changes(batch.interleaving(), resolutions)
        return b"".join(chunk.records for chunk in encoder.from_interleaved(parts, order))


def _logged(records: Records) -> Resolution:
    """A window's opcodes are left unresolved, in a column, so all its rows are kept."""
    if records.table.key_count:
        return resolve_stream(Publication(as_logged(records)))
    return resolve_stream(Publication(records.rows, records.ops))


def _format_batch(batch: RecordBatch, text: Format) -> bytes:
    lines = [text.lines(part.table, part.rows, part.ops, shines=shining(part)) for part in batch.parts]
    return joined(pa.concat_arrays(lines).take(batch.sorter)).tobytes() if lines else b""


def convert(
    source: Source,
    target: SourceConnection,
    rejects: Rejects,
    sorts: bool,
    fs: FileSystem = DISK,
) -> None:
    log_encoder = _LogEncoder()
    text: Format = Xml() if target.kind == "espxml" else Delimited(target.delimiter or ",")
    row_count = 0
    with _output(target.path, fs) as write:
        write(HEADER if target.kind == "binary" else b"")
        for batch in source.ordered(Timeline(), sorts):
            rejects.add(batch.bad_records)
            row_count += len(batch)
            if target.kind == "binary":
                write(log_encoder(batch))
            else:
                write(_format_batch(batch, text))
    if log_encoder.dropped_count:
        _log.warning(
            "Deletes that were dropped, because their stream has no keys: %d.", log_encoder.dropped_count
        )
    _log.info("Converted %s.", counted(row_count - log_encoder.dropped_count, "row"))


def check_target(target: SourceConnection, replaces: bool) -> None:
    if target.kind not in (TEXT, "binary", "espxml", "espdlm"):
        raise UsageError(f"convert writes binary, espxml or espdlm, not {target.kind}.")
    if target.path is not None and target.path.exists():
        if not target.path.is_file():
            raise UsageError(f"{target.path} is not a file. Name one, or - for standard output.")
        if not replaces:
            raise UsageError(f"{target.path} already exists. Name a new file, or give --replace.")
        if sidecar_path(target.path).exists():
            raise UsageError(
                f"{target.path} is a tickerplant's own log, which is never replaced. Name a new file."
            )


@contextmanager
def _output(path: Path | None, fs: FileSystem) -> Iterator[Callable[[bytes], object]]:
    """A file appears whole or not at all."""
    if path is None:
        yield sys.stdout.buffer.write
        sys.stdout.buffer.flush()
        return
    fs.ensure_folder(path.parent)
    with fs.drafting(path, unused_path(path.with_name(f".{path.name}.draft"))) as file:
        yield file.append
    fs.sync_folder(path.parent)
