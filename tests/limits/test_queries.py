"""Queries just past the limits of docs/limits.md, as a server has them by default."""

import numpy as np
import pytest

from tests.support.clock import FakeClock
from tests.support.free_memory import pretend_free
from tests.support.sources import q
from tickcore.errors import LimitError
from tickcore.q.qtypes import QType
from tickcore.q.values import Vector, long, string
from tickquery.budget import Budget
from tickquery.engine import evaluate, query
from tickquery.server.runner import QueryParameters

pytestmark = pytest.mark.usefixtures("memory_cap")


@pytest.fixture
def budget():
    return Budget(QueryParameters.build(port=0).limits, FakeClock())


def test_a_query_is_stopped_after_60_seconds(budget):
    budget.clock.sleep(59.5)
    assert query("1+1", {}, budget=budget) == long(2)
    budget.clock.sleep(0.5)
    with pytest.raises(LimitError, match="past its limit of 60 s"):
        query("1+1", {}, budget=budget)


def test_a_result_that_makes_a_message_of_over_1_gib_is_refused(budget):
    zeros = Vector(QType.BYTE, np.broadcast_to(np.uint8(0), (1 << 30) - 7))
    with pytest.raises(LimitError, match="the result is over 1024 MB"):
        evaluate([string("{x}"), zeros], {}, budget)


def test_a_query_that_holds_over_4_25_gib_is_refused(budget, monkeypatch, tmp_path):
    pretend_free(monkeypatch, tmp_path, 1 << 30)
    with pytest.raises(LimitError, match="more memory than is safe"):
        query(f"count til {4351 << 17}", {}, budget=budget)
    with pytest.raises(LimitError, match="its limit is 4,351 MB"):
        query(f"count til {4352 << 17}", {}, budget=budget)


def test_queries_may_take_three_quarters_of_the_free_memory(budget, monkeypatch, tmp_path):
    pretend_free(monkeypatch, tmp_path, 400 << 20)
    assert query(f"count til {295 << 17}", {}, budget=budget) == long(295 << 17)
    with pytest.raises(LimitError, match="more memory than is safe, with 400 MB free"):
        query(f"count til {305 << 17}", {}, budget=budget)


def test_a_text_of_over_1048576_characters_is_refused():
    assert q('count "' + "a" * 1_048_568 + '"') == long(1_048_568)
    with pytest.raises(LimitError, match="text is over 1,048,576"):
        q('count "' + "a" * 1_048_569 + '"')


def test_a_query_that_nests_over_100_deep_is_refused():
    assert q("1+" * 99 + "1") == long(100)
    with pytest.raises(LimitError, match="more than 100 deep"):
        q("1+" * 100 + "1")


def test_a_pattern_over_1000_bytes_is_refused():
    assert not q('`a like "' + "b" * 1000 + '"').value
    with pytest.raises(LimitError, match="over 1000 bytes"):
        q('`a like "' + "b" * 1001 + '"')
