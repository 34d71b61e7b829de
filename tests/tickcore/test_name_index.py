"""`NameIndex`, against a dictionary."""

import pickle

from hypothesis import given
from hypothesis import strategies as st

from tickcore.q._name_index import NameIndex

NAMES = st.lists(st.binary(max_size=2), max_size=40)


@given(st.lists(st.tuples(st.booleans(), NAMES), max_size=6), NAMES)
def test_names_are_numbered_by_first_appearance_however_they_are_added(batches, sought):
    index, expected = NameIndex(), {}
    for is_sifted, names in batches:
        unseen = [name for name in dict.fromkeys(names) if name not in expected]
        positions = [expected.setdefault(name, len(expected)) for name in names]
        if is_sifted:
            index.add_unseen(unseen)
        else:
            assert index.add(names).tolist() == positions
    for each in (pickle.loads(pickle.dumps(index)), index):
        assert each.names == list(expected)
        assert each.find(sought).tolist() == [expected.get(name, -1) for name in sought]
