"""Delimited and XML files, as people save them."""

import csv
import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.esp import SCHEMA, Text, shown_records, table
from tickcore.errors import DataError, UsageError
from tickcore.q.values import text_of

A, B = "09:30:00,A,1.5,100", "09:31:00,B,2.5,"
HEADER = "time,sym,price,size"
TRADES = ["trade p 0D09:30:00.000000000|A|1.5|100", "trade p 0D09:31:00.000000000|B|2.5|"]


def causes(batch):
    return {bad.place: bad.cause for bad in batch.bad_records}


@pytest.mark.parametrize("chunk_bytes", [1, 1000])
@pytest.mark.parametrize(
    "content",
    [
        f"trade,p,{A}\ntrade,UPSERT,{B}",
        f"{A}\n{B}\n",
        f"{HEADER}\r\n{A}\r\n{B}\r\n",
        f"{HEADER}\r{A}\r{B}\r",
        f"\n\n{HEADER}\n\n{A}\n,,,\n  \n{B}\n\n",
        f"Trades of 2 January, 2024\nExported,today,,\n{HEADER}\n{A}\n{B}\n",
        f"Trades\ntrade,p,{A}\ntrade,,{B}\n",
        f"Trades\n{A}\n{B}\n",
        f"sep=;\n{HEADER}\n{A}\n{B}\n".replace(",", ";").replace(".5", ",5"),
        f"{A}\n{B}\n".replace(",", "\t"),
        f"trade,p,{A}\ntrade,p,{B}\n".replace(",", "|"),
        f'{HEADER}\n{A}\n09:31:00,"B",2.5,\n'.replace(",", " , "),
        '"SIZE","Sym"," Price ","Time"\n"100","A","1.5","09:30:00"\n"","B","2.5","09:31:00"\n',
        f"{HEADER},\n{A},\n{B},\n",
        f"{HEADER}\n{A},\n{B},\n",
        f"trade,p,{A},\ntrade,p,{B},\n",
        f",{HEADER},remark\n0,{A},x\n1,{B},y\n",
        f"{HEADER}\n{A}\n{HEADER}\n{B}\n",
        f"{HEADER}\ntrade,p,{A}\ntrade,p,{B}\n",
        f"Stream Name,OpCode,{HEADER}\ntrade,p,{A}\ntrade,p,{B}\n",
        f"{HEADER},op,stream\n{A},p,trade\n{B},p,trade\n",
        f"date,{HEADER}\n2024.01.02,0D{A}\n2024.01.02,0D{B}\n",
        f"2024.01.02,{A}\n2024.01.02,{B}\n",
        f"trade,s\ntrade,e\ntrade,p,1,{A}\ntrade,C,1\ntrade,l\ntrade,w\ntrade,p,2,{B}\ntrade,X\n",
    ],
)
def test_a_delimited_file_as_people_save_it_gives_the_rows_of_a_clean_one(content, chunk_bytes):
    batch = Text(content, stream="trade", chunk_bytes=chunk_bytes).as_delimited()
    assert (shown_records(batch), causes(batch)) == (TRADES, {})


def test_what_is_skipped_or_overruled_is_noted(caplog):
    Text(f"Title\ndate,{HEADER},remark\ntrade,i,2024.01.02,{A},x\n", stream="book").as_delimited()
    for note in ("line 1 is skipped", "column date is dropped", "(remark) is dropped", "-s says book"):
        assert note in caplog.text


def test_a_header_finds_its_stream_and_streams_keep_their_order():
    assert shown_records(Text(f"{HEADER}\n{A}\n{B}").as_delimited()) == TRADES
    mixed = Text(f'book,i,A,1,"x\ny"\ntrade,p,{A}\nbook,s,A,,\ntrade,p,{B}\n').as_delimited()
    assert shown_records(mixed) == ["book i A|1|x\ny", TRADES[0], "book s A||", TRADES[1]]


@pytest.mark.parametrize("chunk_bytes", [7, 1000])
def test_each_bad_record_is_refused_alone_with_its_line_and_cause(chunk_bytes):
    lines = [
        'book,i,A,1,"two\nlines"',
        "book,i,B,many,x",
        "book,i,C,3",
        'book,i,D,4,"never closed',
        "book,z,E,5,x",
        "boook,i,F,6,x",
        'book,i,G,7,"fine"',
        "book,i,H,8,a,b",
    ]
    batch = Text("\n".join(lines), chunk_bytes=chunk_bytes).as_delimited()
    assert shown_records(batch) == ["book i A|1|two\nlines", "book i G|7|fine"]
    expected = {
        3: "size: 'many'",
        4: "4 fields",
        5: "quote",
        6: "'z' is not an opcode",
        7: "nearest is book",
        9: "6 fields",
    }
    assert list(causes(batch)) == list(expected)
    assert all(expected[line] in cause for line, cause in causes(batch).items())
    assert batch.bad_records[0].text == b"book,i,B,many,x\n"


@pytest.mark.parametrize(
    ("content", "stream", "error", "complaint"),
    [
        (f"time,sym,prize,size\n{A}", "trade", DataError, "line 1, field 3: .*'prize'.*nearest is price"),
        (f"time,sym,SYM,price\n{A}", "trade", DataError, "sym twice"),
        (A, None, UsageError, "Give one with -s"),
        (A, "Trade", UsageError, "nearest is trade"),
        ("book,i,7,1,x,\n", None, DataError, "one field too many"),
    ],
)
def test_a_file_that_cannot_be_understood_is_refused_whole(content, stream, error, complaint):
    with pytest.raises(error, match=complaint):
        Text(content, stream=stream).as_delimited()


def test_only_bare_empty_fields_and_absent_attributes_shine_through():
    for batch in (
        Text('book,u,A,,""\nbook,u,B,1,\n', shines_through=True).as_delimited(),
        Text('<book ESP_FLAGS="s" sym="A" note=""/><book ESP_FLAGS="s" sym="B" size="1"/>').as_xml(),
    ):
        kept = {name: mask.tolist() for name, mask in batch.parts[0].kept.items()}
        assert kept == {"sym": [False, False], "size": [True, False], "note": [False, True]}


@given(
    st.lists(st.lists(st.text('a ,"\r\n', max_size=4), min_size=2, max_size=2), max_size=5),
    st.integers(1, 40),
)
def test_what_pythons_csv_module_writes_is_read_in_pieces_of_any_size(rows, chunk_bytes):
    text = io.StringIO()
    csv.writer(text).writerows([["t", "i", *row] for row in rows])
    batch = Text(text.getvalue(), {"t": table("t", a=" ", b=" ")}, chunk_bytes=chunk_bytes).as_delimited()
    columns = [column for part in batch.parts for column in part.rows.columns.values()]
    assert [list(map(text_of, row)) for row in zip(*columns, strict=True)] == rows


@given(
    st.lists(
        st.sampled_from(
            [
                b"book,i,",
                b"A",
                b"1",
                b",",
                b", ",
                b'"',
                b" ",
                b"\n",
                b"\r",
                b"\0",
                b"\xef\xbb\xbf",
                b"<",
                b"<book ",
                b"sym=",
                b"/>",
                b"<!--",
                b"-->",
            ]
        )
    )
)
def test_no_text_upsets_a_reader(pieces):
    for start in (b"book,i,A,1,x\n", b"book, i, A, 1, x\n"):
        assert (
            shown_records(Text(start + b"".join(pieces), chunk_bytes=len(start)).as_delimited())[0]
            == "book i A|1|x"
        )
    assert shown_records(Text(b'<book sym="A"/>' + b"".join(pieces)).as_xml())[0] == "book p A||"


XML_A, XML_B = 'time="09:30:00" sym="A" price="1.5" size="100"', 'time="09:31:00" sym="B" price="2.5"'


@pytest.mark.parametrize("chunk_bytes", [1, 1000])
@pytest.mark.parametrize(
    "content",
    [
        f'<trade {XML_A}/>\r\n\r\n<trade ESP_OPS="p" {XML_B} size="" />',
        f'<?xml version="1.0"?>\n<!DOCTYPE all>\n<all v="1">\n'
        f"  <trade {XML_A}></trade>\n<trade {XML_B}/>\n</all>\n",
        f"<!-- <trade {XML_B}/>\n --><trade {XML_A}/><trade {XML_B}/>".replace('"', "'").replace(
            " p", "\n p"
        ),
        f'<trade esp_ops="P" {XML_A.upper()}/><trade date="2024.01.02" {XML_B.replace("B", "&#66;")}/>',
        f'<trade ESP_OPS="s" /><trade ESP_OPS="p" ESP_FLAGS="g" ESP_GDSequenceNo="1" {XML_A}/>\n'
        f'<trade ESP_OPS="C" SequenceNo="1" /><other ESP_OPS="e" /><trade {XML_B}/><trade ESP_OPS="X" />',
    ],
)
def test_xml_as_people_save_it_gives_the_rows_of_a_clean_file(content, chunk_bytes):
    batch = Text(content, chunk_bytes=chunk_bytes).as_xml()
    assert (shown_records(batch), causes(batch)) == (TRADES, {})


def test_each_bad_element_is_refused_alone_with_its_line_and_cause():
    bad = {
        '<book sym="AT&T"/>': "not well-formed",
        '<book sym="&secret;"/>': "undefined entity",
        '<book sym="A/>': "not closed",
        '<book sym="A" sise="1"/>': "nearest is size",
        '<book sym="A" SYM="B"/>': "twice",
        '<book sym="A" size="x"/>': "size: 'x'",
        '<bok sym="A"/>': "nearest is book",
        "stray text": "not a record",
        '<book ESP_OPS="i"><sym/></book>': "not empty",
    }
    batch = Text("\n".join([*bad, '<book ESP_OPS="s" sym="a&lt;b>"/>'])).as_xml()
    assert shown_records(batch) == ["book s a<b>||"]
    assert list(causes(batch)) == list(range(1, len(bad) + 1))
    assert all(part in cause for part, cause in zip(bad.values(), causes(batch).values(), strict=True))


def test_a_file_that_declares_entities_is_refused():
    with pytest.raises(DataError, match="line 2 declares entities"):
        Text('\n<!DOCTYPE b [<!ENTITY a "aaaa">]>\n<book sym="&a;"/>', SCHEMA).as_xml()
