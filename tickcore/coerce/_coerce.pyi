from tickcore.coerce._table_buffers import TableBuffers
from tickcore.system.fs import Bytes

REASONS: dict[int, str]

class Coercer(TableBuffers):
    padded: bool
    stamped: bool
    def set_stamp(self, timestamp_ns: int, timespan_ns: int) -> None: ...
    def coerce_bytes(self, index: int, data: Bytes, offset: int) -> int: ...
    def last_rejection(self) -> bytes: ...
