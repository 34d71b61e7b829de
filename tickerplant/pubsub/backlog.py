"""The limit on what is queued for all subscribers together."""

from collections import defaultdict, deque
from collections.abc import Hashable, Iterable, Mapping

from tickerplant.pubsub.subscriber import RetickLink, SubscriberLink

TOTAL_FACTOR = 4
"""All subscribers together may have this many times consumerDisconnectSize queued."""

KEEPING_UP_S = 1.0
"""A subscriber whose oldest queued byte is no older than this is never cut off for the total."""

WRITE_BYTES = 800
"""What uvloop keeps for each write that is waiting. It is ten times the size of a message of one row."""

_CHECKS_PER_LIMIT = 64


class _Progress:
    """How much of what one subscriber had been given at each check it has still not taken."""

    def __init__(self) -> None:
        self.lag_s = 0.0
        """How long its oldest queued byte has waited, at the least."""
        self.waiting_writes = 0
        """At the most."""
        self._sent_writes = 0
        self._checks: deque[tuple[float, int, int]] = deque()

    def update(self, subscriber: SubscriberLink, now_s: float) -> None:
        checks, total_bytes, write_count = (
            self._checks,
            subscriber.total_bytes,
            subscriber.connection.write_count,
        )
        if not checks or checks[-1][1] < total_bytes:
            checks.append((now_s, total_bytes, write_count))
        sent_bytes = total_bytes - subscriber.queued_bytes
        while checks and checks[0][1] <= sent_bytes:
            self._sent_writes = checks.popleft()[2]
        self.lag_s = now_s - checks[0][0] if checks else 0.0
        self.waiting_writes = write_count - self._sent_writes


class Backlog:
    """Lag is measured in time, as a healthy subscriber to all syms may have the most bytes queued."""

    def __init__(self, disconnect_bytes: int) -> None:
        self._limit_bytes = TOTAL_FACTOR * disconnect_bytes
        self._unchecked_bytes = 0
        self._progress: defaultdict[SubscriberLink, _Progress] = defaultdict(_Progress)

    def note_queued(self, message: bytes, subscriber_count: int) -> None:
        if message:
            self._unchecked_bytes += (len(message) + WRITE_BYTES) * subscriber_count

    @property
    def is_check_due(self) -> bool:
        return self._unchecked_bytes * _CHECKS_PER_LIMIT > self._limit_bytes

    def forget(self, subscriber: SubscriberLink) -> None:
        self._progress.pop(subscriber, None)

    def check(
        self, subscribers: Iterable[SubscriberLink], groups: Mapping[SubscriberLink, Hashable], now_s: float
    ) -> None:
        """Cut off the furthest behind until the rest fit. Those in one group are sent the same messages."""
        self._unchecked_bytes = 0
        for subscriber in subscribers:
            self._progress[subscriber].update(subscriber, now_s)
        lags_s = {each: progress.lag_s for each, progress in self._progress.items() if each.queued_bytes}

        def rank(subscriber: SubscriberLink) -> tuple[bool, bool, float]:
            """A lossy subscriber has asked to stay however slow it is, so the others go before it."""
            is_lossy = isinstance(subscriber, RetickLink) and subscriber.is_lossy
            return lags_s[subscriber] > KEEPING_UP_S, not is_lossy, lags_s[subscriber]

        total_bytes = 0
        longest_bytes: dict[Hashable, int] = {}
        for subscriber in sorted(lags_s, key=rank):
            group, queued_bytes = groups.get(subscriber), subscriber.queued_bytes
            shared_bytes = 0 if group is None else subscriber.shared_bytes
            counted_bytes = longest_bytes.get(group, 0)
            longest_bytes[group] = max(counted_bytes, shared_bytes)
            total_bytes += queued_bytes - min(counted_bytes, shared_bytes)
            total_bytes += WRITE_BYTES * self._progress[subscriber].waiting_writes
            if total_bytes > self._limit_bytes and lags_s[subscriber] > KEEPING_UP_S:
                subscriber.connection.abort(
                    f"it was {lags_s[subscriber]:.1f} s behind, and over {self._limit_bytes:,} bytes were "
                    f"queued for all subscribers, which is {TOTAL_FACTOR} times consumerDisconnectSize. "
                    "Make it read faster, or raise that parameter"
                )
