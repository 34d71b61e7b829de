from tickcore.q.values import Array

def parse(
    offsets: Array, data: Array, is_span: bool, is_month: bool, mask: bytes
) -> tuple[Array, Array, Array]:
    """For each text: days, nanoseconds to add to them, and whether it could be read.

    Days count from 2000.01.01 UTC, or with `is_span` from zero. A `mask` that is not empty is tried first.
    """
