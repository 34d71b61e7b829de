"""Reading ESP text in this process, and seeing rows as plain text."""

import io
import logging
from contextlib import redirect_stderr
from dataclasses import dataclass

import pytest
from cryptography.hazmat.primitives.asymmetric import rsa
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat, PublicFormat

from retick.cli.main import main
from tests.support.logs import batches_of
from tests.support.mail import write_certificate
from tickcore.ipc.auth.keys import read_public_key
from tickcore.ipc.auth.users import key_secret
from tickcore.log.names import find_logs, in_order
from tickcore.log.read.reader import LogReader
from tickcore.log.read.sources import schema_of
from tickcore.q.qtypes import BY_LETTER
from tickcore.q.schema import ColumnSchema, TableSchema
from tickcore.q.values import text_of
from tickcore.text.display import cell
from tickesp.playback.sources.texts import delimited_source, xml_source
from tickesp.records import RecordBatch
from tickesp.text.buffers import joined
from tickesp.text.cells import TextDialect
from tickesp.text.reading import Reading


def table(name, key_count=0, **letters):
    return TableSchema(
        name, tuple(ColumnSchema(key, BY_LETTER[letter]) for key, letter in letters.items()), key_count
    )


TRADE = table("trade", time="n", sym="s", price="f", size="j")
BOOK = table("book", 1, sym="s", size="j", note=" ")
SCHEMA = {"trade": TRADE, "book": BOOK}


SCHEMA_TEXT = """\
trade:([]time:`timespan$();sym:`symbol$();price:`float$();size:`long$())
book:([sym:`symbol$()]size:`long$();note:())
"""


def written(form, *arguments):
    return joined(form.lines(*arguments)).tobytes()


def tool(*arguments, expect=0):
    """A `retick` command in this process, which saves starting Python. Returns its messages."""
    messages = io.StringIO()
    handler, logger = logging.StreamHandler(messages), logging.getLogger()
    logger.addHandler(handler)
    level = logger.level
    logger.setLevel(logging.INFO)
    try:
        with redirect_stderr(messages), pytest.raises(SystemExit) as end:
            main([*map(str, arguments)])
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
    assert expect in (None, end.value.code), messages.getvalue()
    return messages.getvalue()


def secured(folder):
    """Parameters for TLS under cert.pem, with two logins: feed:hunter2, and keyed with key.pem."""
    write_certificate(folder / "cert.pem")
    key = rsa.generate_private_key(65537, 2048)
    (folder / "key.pem").write_bytes(key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()))
    (folder / "key.pub").write_bytes(
        key.public_key().public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo)
    )
    (folder / "users").write_text(f"feed:hunter2\nkeyed:{key_secret(read_public_key(folder / 'key.pub'))}\n")
    certificate = folder / "cert.pem"
    return {"users_file": folder / "users", "tls_cert_file": certificate, "tls_key_file": certificate}


def logged_records(folder, name):
    """The rows of each record that a tickerplant has logged for a table."""
    logs = in_order(find_logs([folder]))
    reader = LogReader(schema_of(logs), tables=[name], block_rows=1)
    return [shown_rows(batch.rows) for log in logs for batch in batches_of(reader, log)]


def logged_rows(folder, name):
    return [row for record in logged_records(folder, name) for row in record]


def shown_rows(rows):
    def shown(value):
        return text if (text := text_of(value)) is not None else cell(value)

    return ["|".join(map(shown, row)) for row in zip(*rows.columns.values(), strict=True)]


def shown_records(batch):
    """Each record as `stream op value|value`, in the order of play."""
    lines = [
        (order, f"{part.stream} {chr(op)} {row}")
        for part in batch.parts
        for order, op, row in zip(part.order, part.ops, shown_rows(part.rows), strict=True)
    ]
    return [line for _, line in sorted(lines)]


def whole(batches):
    batches = list(batches)
    return RecordBatch.of(
        [part for batch in batches for part in batch.parts],
        [bad for batch in batches for bad in batch.bad_records],
    )


@dataclass
class Text:
    content: str | bytes
    schema: dict | None = None
    stream: str | None = None
    chunk_bytes: int = 1 << 20
    delimiter: str | None = None
    dialect: TextDialect = TextDialect()  # noqa: RUF009
    shines_through: bool = False

    def _opened(self):
        data = self.content.encode() if isinstance(self.content, str) else self.content
        chunks = (data[start : start + self.chunk_bytes] for start in range(0, len(data), self.chunk_bytes))
        return chunks, Reading("feed", self.schema or SCHEMA, self.stream, self.dialect, self.shines_through)

    def delimited_source(self):
        return delimited_source(*self._opened(), self.delimiter)

    def as_delimited(self):
        return whole(self.delimited_source().batches)

    def as_xml(self):
        return whole(xml_source(*self._opened()).batches)
