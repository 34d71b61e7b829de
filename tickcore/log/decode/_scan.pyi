from collections.abc import Sequence
from enum import IntEnum
from typing import Literal

from tickcore.coerce._coerce import Coercer
from tickcore.system.fs import Bytes

REASONS: dict[int, str]
LOOKAHEAD: int

class Stop(IntEnum):
    PAUSED = 0
    NEEDS_MORE = 1
    BROKEN = 2
    DOUBTFUL = 3
    NEW_TABLE = 4

class Action(IntEnum):
    KEEP = 0
    SKIP = 1
    REJECT = 2
    ADOPT = 3

class Scanner:
    keeps_order: bool
    rows_left: int
    records_left: int
    record_end: int
    def __init__(self, coercer: Coercer, functions: Sequence[bytes]) -> None: ...
    def scan(self, data: Bytes, final: bool, trusted: bool) -> tuple[int, Stop]: ...
    def set_action(self, name: bytes, action: Action) -> int: ...
    def set_sequence(self, table: int, sequence: int) -> None: ...
    def tally(self, table: int) -> tuple[int, int, int]: ...
    def take_notes(self) -> bytes: ...
    def take_runs(self) -> bytes: ...
    def find_update(self, data: Bytes, before: int) -> int: ...
    def table_name(self, data: Bytes) -> tuple[int, int] | None: ...

def begins_with_call(data: Bytes) -> bool: ...
def form_of_update(data: Bytes) -> Literal["row", "columns", "rows", "dictionaries"]: ...
def count_values(data: Bytes) -> int: ...
