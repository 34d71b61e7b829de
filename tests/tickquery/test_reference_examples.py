"""Expressions whose values are given in KX's reference pages, each beside that value as a literal."""

import pytest

from tests.support.queries import REFERENCE_EXAMPLES, REFERENCE_SETUP
from tests.support.sources import q
from tickcore.q.values import Vector


@pytest.mark.parametrize("line", REFERENCE_EXAMPLES.strip().splitlines())
def test_a_worked_example_gives_its_value(line):
    text, expected = line.split("=>")
    result, value = q(REFERENCE_SETUP + text), q(expected)
    if isinstance(value, Vector) and value.data.dtype.kind == "f":
        assert result.qtype is value.qtype
        assert result.data == pytest.approx(value.data, nan_ok=True)
    else:
        assert result == value
