from tickcore.fs import Bytes
from tickcore.log._tables import Tables

REASONS: dict[int, str]

class Fitter(Tables):
    padded: bool
    stamped: bool
    def set_stamp(self, timestamp_ns: int, timespan_ns: int) -> None: ...
    def fit_bytes(self, index: int, data: Bytes, offset: int) -> int: ...
    def last_misfit(self) -> bytes: ...
