"""Who has taken the gateway offline, and until when."""

import threading

from tickcore.errors import LimitError, QError
from tickcore.system.clock import Clock
from tickquery.budget import Budget

MAX_LEASE_S = 300
_MAX_HOLDERS = 100
_CHECK_S = 0.05


class Leases:
    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._changed = threading.Condition()
        self._ends_s: dict[str, float] = {}
        self.held_count = 0

    def holders(self) -> list[str]:
        with self._changed:
            now_s = self._clock.monotonic_s()
            self._ends_s = {holder: end_s for holder, end_s in self._ends_s.items() if end_s > now_s}
            return list(self._ends_s)

    def take(self, holder: str, lease_s: float) -> None:
        if not 0 < lease_s <= MAX_LEASE_S:
            raise QError(
                f"domain: a lease is more than 0 and at most {MAX_LEASE_S} seconds. Renew it for longer."
            )
        with self._changed:
            if len({holder, *self.holders()}) > _MAX_HOLDERS:
                raise LimitError(f"limit: {_MAX_HOLDERS} processes already hold this gateway offline")
            self._ends_s[holder] = self._clock.monotonic_s() + lease_s

    def release(self, holder: str) -> None:
        with self._changed:
            self._ends_s.pop(holder, None)
            self._changed.notify_all()

    def wait_until_online(self, budget: Budget) -> None:
        with self._changed:
            self.held_count += 1
        try:
            while holders := self.holders():
                if budget.remaining_s < 4 * _CHECK_S:
                    raise LimitError(
                        f"stop: {holders[0]} kept the gateway offline until the query's time ran out"
                    )
                budget.check()
                with self._changed:
                    self._changed.wait_for(lambda: not self.holders(), _CHECK_S)
        finally:
            with self._changed:
                self.held_count -= 1
