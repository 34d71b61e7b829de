"""ESP XML above all; also delimited text, which shares its native cell readers, and the loader's XML."""

import numpy as np

from tests.fuzz.inputs import EVERY_TYPE, choice_of, refusing, with_choice
from tests.support.databases import trades
from tests.support.esp import SCHEMA, written
from tickcore.q import wire
from tickcore.q.schema import TableSchema
from tickesp.iqloader.config import read_config
from tickesp.playback.sources.texts import delimited_source
from tickesp.text.reading import Reading
from tickesp.text.writing import Delimited, Xml
from tickesp.text.xml import XmlReader

MAX_BYTES = 2048
XML, DELIMITED, LOADER, CHUNKED = 0, 6, 7, 8
WORDS = [
    *(
        "<!--",
        "-->",
        "<![CDATA[",
        "<!DOCTYPE ",
        "<?xml ",
        "&#x10FE00;",
        "&amp;",
        "/>",
        "ESP_OPS=",
        "ESP_FLAGS=",
    ),
    *(
        'date="2024-01-02"',
        "2024-01-02T10:00:00.5+01:00",
        "0D09:30",
        "0N",
        "-0W",
        "1e999",
        "9223372036854775808",
    ),
]
_LOADER = b"""<PlatformArchive><DuckDB id="a" file="a"/><PostgreSQL id="b" dsn="b"/>
<SybaseIQ id="c" dsn="c" files="c"><Option name="a" value="b"/></SybaseIQ>
<Streams id="s"><Stream name="trade" table="t" owner="o"/></Streams>
<Archive target="c" streams="s" directory="d" blockSize="10" nanoseconds="true"/></PlatformArchive>"""
_SCHEMA = {**SCHEMA, "every": TableSchema.of("every", EVERY_TYPE.select(list(EVERY_TYPE.columns)[:-1]))}


def seeds(corpus):
    ops = np.frombuffer(b"iu", np.uint8)
    for choice, writer in ((XML, Xml()), (XML | CHUNKED, Xml()), (DELIMITED, Delimited(","))):
        for name, rows in (("trade", trades("A B")), ("every", EVERY_TYPE)):
            yield with_choice(choice, written(writer, _SCHEMA[name], rows, ops) + writer.marker(name, "C", 1))
    yield with_choice(
        XML, b"<?xml version='1.0'?><a><!-- b --><book SYM='A' ESP_FLAGS='s' note='&lt;'></book></a>"
    )
    yield with_choice(DELIMITED, b'Title\ndate;time;sym;price;size\n2024.01.02;09:30;"A""";1,5;1\r\n')
    yield with_choice(LOADER, _LOADER)


def run(data, folder):
    choice, text = choice_of(data)
    step = 1 + len(text) // 3 if choice & CHUNKED else 1 + len(text)
    chunks = (text[start : start + step] for start in range(0, len(text), step))
    reading = Reading("feed", _SCHEMA, "trade" if choice & 16 else None)
    with refusing():
        if choice % 8 == LOADER:
            (folder / "loader.xml").write_bytes(text)
            read_config(folder / "loader.xml")
        elif choice % 8 == DELIMITED:
            _check(delimited_source(chunks, reading, None).batches)
        else:
            _check(XmlReader(chunks, reading).batches())


def _check(batches):
    for part in (part for batch in batches for part in batch.parts):
        assert len(part.rows) == len(part.order) == len(part)
        wire.encode(part.rows)
