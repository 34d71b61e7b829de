import json

import pytest

from hdb.format.manifest import DayState, Origin, RecoveryNotes
from hdb.write.store import Store
from tests.support.databases import DAY, save_day, trades
from tickcore.errors import DataError

NOTES = RecoveryNotes(has_ended=True, open_logs=("a",), tables=("quote", "trade"), table_filter=("trade",))
STORED = (
    '{{"logs": [], "spans": [], "filters": {}, "hooks": {{}}, "is_finished": false, "is_complete": true, '
    '"notes": {}, "syms": [], "lost_count": 0, "schema": null}}'
)


@pytest.mark.parametrize(
    ("notes", "stored_filters", "stored_notes"),
    [
        (None, "{}", "{}"),
        (
            NOTES,
            '{"tables": ["trade"]}',
            '{"has_ended": true, "open_logs": ["a"], "tables": ["quote", "trade"]}',
        ),
    ],
)
def test_an_origin_is_stored_in_the_released_form(notes, stored_filters, stored_notes):
    text = STORED.format(stored_filters, stored_notes)
    assert json.dumps(Origin(notes=notes).to_json()) == text
    assert Origin.from_json(json.loads(text)) == Origin(notes=notes)


@pytest.mark.parametrize(
    ("origin", "state"),
    [
        (Origin(), DayState.OPEN),
        (Origin(notes=RecoveryNotes(False, (), (), ())), DayState.OPEN),
        (Origin(notes=NOTES), DayState.ENDED),
        (Origin(notes=NOTES, is_finished=True), DayState.FINISHED),
    ],
)
def test_an_origin_gives_the_state_of_its_day(origin, state):
    assert origin.day_state is state


@pytest.mark.parametrize(
    ("old", "new"), [('"has_ended": true', '"has_ended": "false"'), ('"open_logs"', '"other"')]
)
def test_notes_of_the_wrong_shape_are_reported_as_damage(tmp_path, old, new):
    save_day(tmp_path, DAY, {"trade": trades("a")}, Origin(notes=NOTES))
    (manifest,) = tmp_path.glob("retick$/manifests/*.json")
    manifest.write_text(manifest.read_text().replace(old, new))
    with pytest.raises(DataError, match="is damaged"):
        Store(tmp_path).origins(DAY)
