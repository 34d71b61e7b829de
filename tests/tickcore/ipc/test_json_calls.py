"""Typed calls, and errors whose type survives IPC, between a real server and client."""

import asyncio
import datetime

import pytest
from msgspec import Struct

from tests.support.ipc import toy_service
from tickcore.errors import DataError, QError, TaggedError
from tickcore.ipc.async_client import AsyncClient
from tickcore.ipc.auth.users import Right
from tickcore.ipc.client import Client
from tickcore.ipc.json_calls import JsonCall
from tickcore.q.values import boolean, string, to_name

DAY = datetime.date(2024, 1, 2)
KINDS = TaggedError.__subclasses__()


class Order(Struct):
    sym: str
    day: datetime.date = DAY
    exact: bool = True


ECHO = JsonCall(".toy.echo", Order, Order)
BUGGY = JsonCall(".toy.buggy", Order)


@pytest.fixture
def toy():
    service = toy_service()
    service.calls.add_json(ECHO, Right.NONE, lambda _, order: service.updates.append(order) or order)
    with service.in_background():
        yield service


@pytest.fixture
def client(toy):
    with Client(toy.address) as link:
        yield link


def test_a_message_arrives_as_its_type_even_with_a_name_that_is_not_utf8(toy, client):
    order = Order(to_name(b"caf\xe9"))
    assert client.call_json(ECHO, order) == order
    assert toy.updates == [order]


def test_an_unknown_key_is_ignored(client):
    reply = client.call_json(ECHO.name, {"sym": "A", "colour": "red"})
    assert reply == {"sym": "A", "day": "2024-01-02", "exact": True}


@pytest.mark.parametrize(
    ("argument", "reason"),
    [
        (string('{"sym": "A", "exact": "false"}'), r"Expected `bool`, got `str` - at `\$.exact`"),
        (string('{"sym": "A", "day": "2024-13-01"}'), r"Invalid RFC3339 encoded date - at `\$.day`"),
        (string('{"sym": "A", "day": "\\udce9"}'), "surrogates not allowed"),
        (string("{}"), "missing required field `sym`"),
        (string("null"), "Expected `object`, got `null`"),
        (string("{"), "expected a string of JSON"),
        (string("[" * 100_000), "expected a string of JSON"),
        (boolean(True), "expected a string of JSON"),
    ],
)
def test_a_bad_argument_is_the_clients_fault_and_never_reaches_the_handler(
    toy, client, caplog, argument, reason
):
    with pytest.raises(QError, match=f"^.toy.echo cannot use its argument: .*{reason}"):
        client.call(ECHO.name, argument)
    assert not toy.updates
    assert "Traceback" not in caplog.text


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize("bug", [KeyError, TypeError, ValueError, AttributeError])
def test_a_bug_in_a_handler_is_the_servers_fault_and_leaves_a_traceback(toy, client, caplog, bug, is_async):
    def stumble(_, order):
        raise bug("our own slip")

    async def stumble_later(connection, order):
        stumble(connection, order)

    toy.calls.add_json(BUGGY, Right.NONE, stumble_later if is_async else stumble)
    with pytest.raises(QError, match=rf"^internal error \({bug.__name__}\): see the server's log$"):
        client.call_json(BUGGY, Order("A"))
    assert "Traceback" in caplog.text
    assert "in stumble" in caplog.text


def test_a_reply_of_the_wrong_type_names_the_call_and_suggests_an_upgrade(client):
    with pytest.raises(DataError, match=r"reply to .toy.echo: Expected `int`, got `object`.*upgrade all"):
        client.call_json(JsonCall(ECHO.name, Order, int), Order("A"))


@pytest.mark.parametrize("kind", KINDS)
def test_a_tagged_error_keeps_its_type_for_both_clients(toy, client, kind):
    def refuse(_):
        raise kind("because")

    async def ask():
        async with await AsyncClient.open(toy.address) as link:
            await link.call("refuse")

    toy.calls.add("refuse", Right.NONE, refuse)
    for call in (lambda: client.call("refuse"), lambda: asyncio.run(ask())):
        with pytest.raises(kind, match=f"^{kind.tag}: because$"):
            call()


@pytest.mark.parametrize("indent", ["", " ", "  "])
@pytest.mark.parametrize("kind", KINDS)
def test_an_error_that_only_reads_like_a_tagged_one_stays_plain_and_keeps_its_text(client, kind, indent):
    text = f"{indent}{kind.tag}: from a user"
    with pytest.raises(QError) as caught:
        client.call("fail", string(text))
    assert (type(caught.value), str(caught.value)) == (QError, text)
