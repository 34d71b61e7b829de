import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tickcore.errors import DataError
from tickcore.protocol.opcodes import Publication, resolve_stream
from tickcore.q.columns import column_of
from tickcore.q.qtypes import QType
from tickcore.q.schema import ColumnSchema, TableSchema
from tickcore.q.values import NIL, Atom, Dictionary, Table, boolean, long, string, symbols, text_of, vector
from tickerplant.keyed.snapshot import read_snapshot, write_snapshot
from tickerplant.keyed.window import KeyedWindow

COLUMNS = {"sym": QType.SYMBOL, "venue": QType.LONG, "size": QType.LONG, "note": QType.LIST}
NULL = QType.LONG.null


def schema_of(columns=COLUMNS, key_count=2):
    return TableSchema("book", tuple(ColumnSchema(*column) for column in columns.items()), key_count)


def table_of(rows):
    sym, venue, size, note = ([row[index] for row in rows] for index in range(4))
    columns = [symbols(sym), vector(QType.LONG, venue), vector(QType.LONG, size)]
    return Table(dict(zip(COLUMNS, [*columns, column_of([string(text) for text in note])], strict=True)))


def rows_of(table):
    cells = [
        [item.value if column.qtype is QType.LONG else text_of(item) for item in column]
        for column in table.columns.values()
    ]
    return list(zip(*cells, strict=True))


def publication(rows, ops, **options):
    settings = Dictionary(symbols(options), list(options.values()))
    return Publication.read(table_of(rows), string(ops), settings)


def apply_to_model(state, row, op, shine_through):
    """The opcode table, plainly. Gives the logged changes, or None if the row is refused."""
    key, old = row[:2], state.get(row[:2])
    if key[0] == "" or key[1] == NULL or (op == "i" and old) or (op in "ud" and not old):
        return None
    if op in "ds":
        return [(*state.pop(key), "d")] if old else []
    if old and shine_through:
        row = tuple(was if new in (NULL, "") else new for new, was in zip(row, old, strict=True))
    state[key] = row
    return [(*row, "u" if old else "i")]


def publish_to_model(state, requests, block_rows, is_transaction, shine_through):
    records, refused = [], []
    for start in range(0, len(requests), block_rows):
        trial = dict(state)
        block = requests[start : start + block_rows]
        outcomes = [apply_to_model(trial, row, op, shine_through) for row, op in block]
        if is_transaction and None in outcomes:
            refused += range(start, start + len(block))
            continue
        state = trial
        refused += [start + index for index, outcome in enumerate(outcomes) if outcome is None]
        records.append([change for outcome in outcomes for change in outcome or []])
    return state, [record for record in records if record], refused


ROWS = st.tuples(
    st.sampled_from(["A", "A", "A", "B", "B", ""]),
    st.sampled_from([1, 1, 1, 2, 2, NULL]),
    st.sampled_from([NULL, 1, 2]),
    st.sampled_from(["", "x", "yz"]),
)
STEPS = st.tuples(
    st.lists(st.tuples(ROWS, st.sampled_from("iuppds")), max_size=8),
    st.integers(1, 4),
    st.booleans(),
    st.booleans(),
    st.sampled_from(["commit", "commit", "rollback", "wait"]),
)


@given(st.lists(STEPS, max_size=8))
def test_a_window_agrees_with_a_plain_model_and_with_a_replay_of_its_changes(steps):
    window, follower = KeyedWindow(schema_of()), KeyedWindow(schema_of())
    committed, state, unlogged = {}, {}, []
    for requests, block_rows, is_transaction, shine_through, ending in steps:
        options = {
            "blockRows": long(block_rows),
            "transaction": boolean(is_transaction),
            "shineThrough": boolean(shine_through),
        }
        rows, ops = [row for row, _ in requests], "".join(op for _, op in requests)
        resolution = window.resolve(publication(rows, ops, **options))
        state, records, refused = publish_to_model(state, requests, block_rows, is_transaction, shine_through)
        assert rows_of(resolution.changes) == [change for record in records for change in record]
        assert resolution.block_ends.tolist() == np.cumsum([len(record) for record in records]).tolist()
        assert sorted(row for row, _ in resolution.refusals) == refused
        unlogged.append(resolution.changes)
        if ending == "commit":
            window.apply(window.take_changes())
            for changes in unlogged:
                follower.replay(changes)
            committed, unlogged = state, []
        elif ending == "rollback":
            window.take_changes()
            state, unlogged = committed, []
        assert rows_of(window.rows()) == rows_of(follower.rows()) == list(committed.values())


def filled(*rows, **options):
    window = KeyedWindow(schema_of(), **options)
    window.resolve(Publication(table_of(rows)))
    window.apply(window.take_changes())
    return window


def test_a_table_of_booleans_names_exactly_the_cells_that_shine_through():
    window = filled(("A", 1, 5, "old"))
    kept = Table({"size": vector(QType.BOOLEAN, [True])})
    resolution = window.resolve(publication([("A", 1, 0, "")], "u", shineThrough=kept))
    assert rows_of(resolution.changes) == [("A", 1, 5, "", "u")]


def test_base_data_is_the_state_when_it_was_asked_for():
    window = filled(("A", 1, 5, ""), ("B", 1, 6, ""))
    blocks = window.base_blocks(1)
    window.resolve(publication([("A", 1, 0, ""), ("B", 1, 7, "")], "du"))
    window.apply(window.take_changes())
    assert list(map(rows_of, blocks)) == [[("A", 1, 5, "", "i")], [("B", 1, 6, "", "i")]]


def test_a_refused_transaction_gives_the_guilty_row_first():
    resolution = filled().resolve(Publication(table_of([("A", 1, 5, ""), ("", 1, 5, "")])))
    assert resolution.refusals == [
        (1, "the key is null"),
        (0, "its transaction was refused: the key is null"),
    ]


@pytest.mark.usefixtures("memory_cap")
def test_a_full_window_refuses_new_keys_until_one_is_deleted():
    window = filled(("A", 1, 5, ""), max_rows=1)
    rows = [("B", 1, 1, ""), ("A", 1, 6, ""), ("A", 1, 0, ""), ("B", 1, 2, "")]
    resolution = window.resolve(publication(rows, "ppdp"))
    assert resolution.refusals == [(0, "the window is full: raise maxWindowRows")]
    window.apply(window.take_changes())
    assert rows_of(window.rows()) == [("B", 1, 2, "")]


def test_a_stream_takes_updates_as_rows_and_counts_the_deletes_it_drops():
    rows = [("A", number, 0, "") for number in range(7)]
    resolution = resolve_stream(publication(rows, "dsiudsp", blockRows=long(2)))
    assert [row[1] for row in rows_of(resolution.changes)] == [2, 3, 6]
    assert (resolution.block_ends.tolist(), resolution.dropped_count) == ([2, 3], 4)


@pytest.mark.parametrize(
    ("ops", "options", "complaint"),
    [
        (string("ii"), NIL, "each of the 1 rows"),
        (Atom(QType.CHAR, ord("x")), NIL, "'x' is not an opcode"),
        (string("i"), long(1), "must be a dictionary"),
        (string("i"), Dictionary(symbols(["blockrows"]), [long(1)]), "no option blockrows"),
        (string("i"), Dictionary(symbols(["blockRows"]), [long(-1)]), "whole number"),
        (string("i"), Dictionary(symbols(["transaction"]), [long(1)]), "must be a boolean"),
        (string("i"), Dictionary(symbols(["shineThrough"]), [table_of([])]), "table of booleans"),
    ],
)
def test_bad_arguments_are_refused_by_name(ops, options, complaint):
    with pytest.raises(DataError, match=complaint):
        Publication.read(table_of([("A", 1, 1, "")]), ops, options)


def test_a_snapshot_restores_the_window_and_its_place_with_new_columns_null(tmp_path):
    write_snapshot(tmp_path / "book", filled(("B", 1, 5, "x"), ("A", 2, NULL, "")), 17)
    window, sequence = read_snapshot(tmp_path / "book", schema_of({**COLUMNS, "added": QType.LONG}))
    assert (rows_of(window.rows()), sequence) == ([("B", 1, 5, "x", NULL), ("A", 2, NULL, "", NULL)], 17)


@pytest.mark.parametrize(
    ("schema", "complaint"),
    [
        (schema_of(key_count=1), "the keys sym, venue"),
        (schema_of({**COLUMNS, "size": QType.BOOLEAN}), "size"),
    ],
)
def test_a_snapshot_refuses_a_schema_that_would_lose_its_values(tmp_path, schema, complaint):
    write_snapshot(tmp_path / "book", filled(("B", 1, 5, "x")), 1)
    with pytest.raises(DataError, match=complaint):
        read_snapshot(tmp_path / "book", schema)


def test_a_snapshot_follows_a_dropped_column_and_a_type_that_holds_its_values(tmp_path):
    write_snapshot(tmp_path / "book", filled(("B", 1, 5, "x"), ("A", 2, NULL, "")), 2)
    columns = {"sym": COLUMNS["sym"], "venue": QType.FLOAT, "size": QType.INT}
    rows = read_snapshot(tmp_path / "book", schema_of(columns))[0].rows()
    assert (rows["venue"].data.tolist(), rows["size"].data.tolist()) == ([1, 2], [5, QType.INT.null])
    with pytest.raises(DataError, match="column note"):
        read_snapshot(tmp_path / "book", schema_of({**COLUMNS, "note": QType.LONG}))


def test_a_snapshot_cut_or_changed_anywhere_is_found_damaged(tmp_path):
    path = tmp_path / "book"
    write_snapshot(path, filled(("B", 1, 5, "x")), 1)
    whole = path.read_bytes()
    for offset in range(len(whole)):
        for damaged in (whole[:offset], whole[:offset] + bytes([whole[offset] ^ 1]) + whole[offset + 1 :]):
            path.write_bytes(damaged)
            with pytest.raises(DataError, match="damaged"):
                read_snapshot(path, schema_of())
