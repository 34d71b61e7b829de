"""A replay's private symbols, and their order."""

import numpy as np

from logrecovery._order import places_among
from tickcore.values import Array


class Domain:
    """A list of names that only grows. A symbol's code is its position in it.

    New names never change the order of the old ones, so a run sorted early is still sorted at the end.
    """

    def __init__(self, names: list[bytes]) -> None:
        self.names = names
        self._order = np.zeros(0, np.int32)

    def order(self) -> Array:
        """Every code, in the order of the names' bytes."""
        known = len(self._order)
        if fresh := self.names[known:]:
            codes = np.array(sorted(range(len(fresh)), key=fresh.__getitem__), np.int32) + np.int32(known)
            self._order = np.insert(self._order, places_among(self.names, self._order, codes), codes)
        return self._order

    def ranks(self) -> Array:
        """Each code's place in `order`."""
        order = self.order()
        ranks = np.empty_like(order)
        ranks[order] = np.arange(len(order))
        return ranks

    def named(self, codes: Array) -> list[bytes]:
        return [self.names[code] for code in codes.tolist()]
