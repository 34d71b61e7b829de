"""The messages between processes, as they travel."""

import datetime

import numpy as np
import pytest

from tickcore.errors import DataError
from tickcore.ipc.json_calls import JsonCall, convert, to_json_text
from tickcore.protocol import messages
from tickcore.protocol.coverage import (
    HDB,
    Coverage,
    LiveDay,
    LiveRange,
    SavedDay,
    SavedRange,
    dates_by_schema,
)
from tickcore.protocol.events import Position, Request
from tickcore.q.qtypes import Attribute, QType
from tickcore.q.schema import ColumnSchema, TableSchema
from tickcore.q.values import string

DAY = datetime.date(2024, 1, 2)
CALLS = [each for each in vars(messages).values() if isinstance(each, JsonCall)]


@pytest.mark.parametrize("call", CALLS, ids=lambda call: call.name)
def test_every_call_has_types_that_msgspec_can_check(call):
    for expected in call.takes, call.gives:
        with pytest.raises(DataError, match="got `float`"):
            convert(1.5, expected, "")


def test_a_coverage_keeps_the_kind_of_each_part_and_the_schema_of_each_date():
    trade = TableSchema("trade", (ColumnSchema("sym", QType.SYMBOL, Attribute.GROUPED),))
    earlier = TableSchema("trade", (ColumnSchema("sym", QType.LIST),))
    parts = (
        SavedRange("trade", DAY, 0, 2, "a", final=True, lost_count=1),
        SavedDay("trade", DAY, final=True, syms=("A",)),
        LiveRange("trade", DAY, 2, 5, final=False, day_start=0),
        LiveDay("trade", DAY, final=False, exact=False, seen_count=3),
    )
    sent = Coverage(
        HDB, "1", {"trade": trade}, parts, dates_by_schema([(DAY, earlier)]), (("trade", DAY, 1),)
    )
    received = messages.RELOAD.read_reply(to_json_text(sent))
    assert received == sent
    assert (received.day_schemas, received.accepted) == ({("trade", DAY): earlier}, {("trade", DAY): 1})


@pytest.mark.parametrize("start", ["now", "oldest", DAY])
def test_a_subscription_starts_at_a_name_or_a_date(start):
    sent = messages.Subscribe(Request(("trade",), start=start, resume=Position({"trade": 3}, "epoch", DAY)))
    assert messages.SUBSCRIBE.read_argument(to_json_text(sent)) == sent


def test_syms_may_come_from_a_numpy_array():
    sent = messages.Subscribe(Request(syms=tuple(np.array(["A", "B"]))))
    assert messages.SUBSCRIBE.read_argument(to_json_text(sent)).request.syms == ("A", "B")


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ('{"request": {"start": "soon"}}', "start must be a date, or one of now, today, oldest"),
        ('{"request": {"start": 5}}', "start must be a date"),
        ('{"request": {"lossy": "false"}}', "Expected `bool`, got `str`"),
        ('{"request": {"tables": "trade"}}', "Expected `array`, got `str`"),
        ('{"request": {"batching": "any"}}', "Invalid enum value 'any'"),
        ('{"request": {}, "version": 3}', "<= 2"),
    ],
)
def test_a_senseless_subscription_is_refused(text, reason):
    with pytest.raises(DataError, match=reason):
        messages.SUBSCRIBE.read_argument(string(text))
