from tickcore.q.schema import TableSchema

class TableLayout:
    name: str
    raw_name: bytes
    def __init__(self, table: TableSchema, log_kind: int, is_window: bool) -> None: ...

class Chunk:
    records: bytes
    row_counts: dict[str, int]
    record_count: int
    def by_log(self) -> list[Chunk]: ...

class View:
    def __init__(self, wanted: dict[str, frozenset[bytes] | None]) -> None: ...
    def messages(self, chunk: Chunk) -> bytes: ...
    def records(self, chunk: Chunk) -> tuple[bytes, bytes]: ...
