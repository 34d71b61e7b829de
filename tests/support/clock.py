from datetime import datetime

from tickcore.system.clock import Clock


class FakeClock(Clock):
    """Stands still until a test moves it or the code sleeps."""

    def __init__(self, instant="2024-01-02T09:00:00Z"):
        self.elapsed_s = 0.0
        self.set(instant)

    def set(self, instant):
        """Jump the wall clock to an ISO time with a zone."""
        self.wall_ns = round(datetime.fromisoformat(instant).timestamp() * 10**6) * 1000

    def now_ns(self):
        return self.wall_ns

    def monotonic_s(self):
        return self.elapsed_s

    def sleep(self, duration_s):
        self.elapsed_s += duration_s
        self.wall_ns += round(duration_s * 10**9)
