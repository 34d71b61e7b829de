from enum import IntEnum

from tickcore.q.values import Array

class Form(IntEnum):
    INTEGER = 0
    FLOAT = 1
    TEXT = 2
    DATE = 3
    MICROS = 4
    NANOS = 5
    DURATION = 6

def write_lines(
    columns: list[tuple[Form, Array, Array | None, Array | None]], delimiter: int, line_end: int
) -> Array: ...
