from tickcore.q.values import Array

def scan(data: bytes, delimiter: int, is_padded: bool, is_last: bool) -> tuple[Array, Array, Array, Array]:
    """The whole records at the start of `data`, as four arrays.

    1. Where each record starts, and where the last ends.
    2. How many lines come before each of those offsets.
    3. Each record's count of fields: 0 if all are blank, and -1 for a line with an unmatched quote.
    4. Which of its fields are quoted: bit N for field N, and bit 63 for any later field.

    With `is_padded`, spaces may stand outside the quotes. With `is_last`, no more data will follow.
    """
