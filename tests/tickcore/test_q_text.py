import logging

import pytest
from hypothesis import given

from retick.demo.market import SCHEMA
from tests.support.qpython import vectors_in
from tests.support.strategies import VALUES
from tickcore.errors import DataError, UsageError
from tickcore.q import wire
from tickcore.q.values import Atom, Symbols, Vector
from tickcore.text.constants import evaluate
from tickcore.text.display import literal, render
from tickcore.text.schema_file import format_schema, read_schema


def test_literals_read_as_kdb_reads_them_and_print_back(corpus):
    checked = 0
    for text, encoded in vectors_in(corpus / "qpython/QExpressions3.out")[1:]:
        value = wire.decode(encoded)
        if isinstance(value, Atom | Vector | Symbols) and "G" not in text and "g" not in text[-1]:
            assert wire.encode(evaluate(text, {})) == encoded, text
            assert evaluate(literal(value), {}) == value, text
            checked += 1
    assert checked > 60


@pytest.mark.parametrize(
    "text", ["2024.13.01", "70000h", "1.5j", "09:61", "1 2g", '"\\q"', "(" * 60 + "1" + ")" * 60]
)
def test_an_impossible_literal_is_refused(text):
    with pytest.raises(DataError):
        evaluate(text, {})


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        (
            "9999.12.31D0",
            "it is out of range for type timestamp, which runs from 1707.09.22D00:12:43.145224194 "
            "to 2292.04.10D23:47:16.854775806",
        ),
        ("1 70000h", "it is out of range for type short, which runs from -32766 to 32766"),
        ("1000.01.01D0", "it is out of range for type timestamp, .*"),
        ("999999D", "it is out of range for type timespan, .*"),
        ("9999:00:00.000", "it is out of range for type time, .*"),
        ("99999999999D0d", "it is out of range for type date, .*"),
        ("9" * 20, "it is out of range for type long, .*"),
        ("9" * 400 + "Dz", "it is out of range for type datetime"),
        ("9" * 5000, "type long is not written that way"),
        ("1.5j", "type long is not written that way"),
        ("09:30f", "type float is not written that way"),
        ("1e5p", "type timestamp is not written that way"),
        ("2023.02.29", "the calendar has no date 2023.02.29"),
        ("2024.13m", "the calendar has no month 2024.13"),
        ("09:61", "minutes and seconds end at 59"),
    ],
    ids=lambda text: text[:20],
)
def test_a_refused_literal_says_what_is_wrong_in_the_words_of_q(text, reason):
    with pytest.raises(DataError, match=f" is not a q literal: {reason}$"):
        evaluate(text, {})


@pytest.mark.parametrize(
    ("text", "in_full"),
    [
        ("([] a:1 2 3; b:`x; c:1.5)", "([] a:1 2 3; b:`x`x`x; c:1.5 1.5 1.5)"),
        ("([k:0] v:1 2)", "([k:0 0] v:1 2)"),
        ('flip `a`b!("x"; 1 2)', '([] a:"xx"; b:1 2)'),
        ("([] a:`long$(); b:0b; c:`x)", "([] a:`long$(); b:`boolean$(); c:`symbol$())"),
        ("([] a:1; b:`x)", "([] a:enlist 1; b:enlist `x)"),
    ],
)
def test_an_atom_in_a_table_is_repeated_for_every_row(text, in_full):
    assert evaluate(text, {}) == evaluate(in_full, {})


@pytest.mark.parametrize("text", ["([] a:1 2; b:enlist 1)", "([k:1 2] v:())", "flip `a`b!(1 2; 1 2 3)"])
def test_a_table_with_columns_of_different_lengths_is_refused(text):
    with pytest.raises(DataError, match="its columns have different lengths"):
        evaluate(text, {})


@given(VALUES)
def test_no_value_can_drive_a_terminal(value):
    assert not any(ord(char) < 32 or 127 <= ord(char) < 160 for char in render(value).replace("\n", ""))


def test_a_keyed_table_is_shown_as_q_shows_it():
    table = evaluate("([sym:`a`bb`c] price:1.5 0n 2; at:09:30 09:31 09:32)", {})
    assert render(table, 2) == "sym| price at\n---| -----------\na  | 1.5   09:30\nbb |       09:31\n.."


def schema_of(tmp_path, text):
    (tmp_path / "sym.q").write_bytes(text.encode())
    return read_schema(tmp_path / "sym.q")


@pytest.mark.parametrize(
    "text",
    [
        "t:([]time:`timespan$();sym:`g#`symbol$();price:`float$();note:())",
        't:([] time:"n"$(); sym:`g#`$(); price:"F"$(); note:"*"$());',
        't:([]time:0#0Nn;sym:`g#0#`;price:0#0n;note:0#enlist "")',
        "\ufeff/ ticks\r\nt:([]\r\n  time:16h$(); / when\r\n\r\n"
        "  sym:`g#`sym$();\r\n\tprice:9h$(); note:()\r\n)\r\n",
        't:update `g#sym from flip `time`sym`price`note!"nsf*"$\\:()',
        "`t set ([]time:`timespan$();sym:`g#`$();price:`float$();note:())",
        "/\nu:([]a:())\n\\\nt:([]time:`timespan$();sym:`g#`$();price:`float$();note:())\n\\\nv:([]a:())",
    ],
)
def test_every_usual_spelling_gives_the_same_table(tmp_path, text):
    expected = "t:([] time:`timespan$(); sym:`g#`symbol$(); price:`float$(); note:())\n"
    assert format_schema(schema_of(tmp_path, text)) == expected


@pytest.mark.parametrize("text", ["([k:`$()] v:0#0)", "1!([] k:`$(); v:0#0)", "`k xkey ([] v:0#0; k:`$())"])
def test_keyed_tables_keep_their_keys(tmp_path, text):
    schema = schema_of(tmp_path, f"t:{text}\nu:0#t")
    assert format_schema(schema) == "t:([k:`symbol$()] v:`long$())\nu:([k:`symbol$()] v:`long$())\n"


def test_a_formatted_schema_reads_back(tmp_path):
    assert schema_of(tmp_path, format_schema(SCHEMA)) == SCHEMA


def test_other_statements_are_skipped_with_a_note(tmp_path, caplog):
    with caplog.at_level(logging.INFO):
        schema = schema_of(tmp_path, "\\l u.q\nf:{([]a:x)}\nt:([]a:());n:5")
    assert list(schema) == ["t"]
    assert [message.split(", ")[1] for message in caplog.messages] == [
        f"line {n}: skipped" for n in (1, 2, 3)
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("\nt:([]a:`flaot$())", "line 2: cannot read the table t: `flaot is not a q type"),
        ("t:([]a:();a:())", "two columns named a"),
        ("t:([]a:();\nb:())", "must be indented"),
        ('t:flip (enlist `$"../x")!enlist ()', "../x is not a name"),
        ("n:5", "defines no table"),
        ("t:([]a:();b:())\nt:`b`a xcols t", "line 2: cannot read the table t"),
        ("/" * 4_000_001, "the limit"),
    ],
    ids=lambda text: text[:20],
)
@pytest.mark.usefixtures("memory_cap")
def test_a_definition_that_cannot_be_read_is_an_error(tmp_path, text, message):
    with pytest.raises(UsageError, match=message):
        schema_of(tmp_path, text)


def test_a_table_may_be_made_from_another(tmp_path):
    schema = schema_of(
        tmp_path, "t:([]sym:`$();n:0#0);a:0#t;b:update `g#sym from t;c:`sym xkey t;d:1!t;e:count t"
    )
    assert {name: table.key_count for name, table in schema.items()} == {
        "t": 0,
        "a": 0,
        "b": 0,
        "c": 1,
        "d": 1,
    }
