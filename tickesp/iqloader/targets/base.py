"""What every target does alike: tables, checkpoints, and a load as one transaction."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import astuple
from itertools import islice
from pathlib import Path
from typing import Any, ClassVar, TypeAlias

from tickcore.errors import DataError, PeerError, RetickError
from tickcore.system.fs import FileSystem
from tickesp.iqloader.config import TargetConfig
from tickesp.iqloader.layout import Abilities, ArchiveLayout, ColumnKind, Destination, Field
from tickesp.iqloader.lines import Delimiters
from tickesp.iqloader.spool import ArchivedPosition, Load, Part, Verb
from tickesp.iqloader.targets.rounding import rounding_check

logger = logging.getLogger(__name__)

Row: TypeAlias = list[str | None]

CHECKPOINTS = ArchiveLayout(
    Destination("retick_checkpoint"),
    (
        Field("archived_table", ColumnKind.NAME, is_key=True),
        Field("stream_name", ColumnKind.NAME),
        Field("archive_mode", ColumnKind.NAME),
        Field("next_sequence", ColumnKind.LONG),
        Field("epoch", ColumnKind.NAME),
        Field("load_count", ColumnKind.LONG),
    ),
)


class Target(ABC):
    """One thread at a time."""

    abilities: ClassVar[Abilities] = Abilities()
    placeholder: ClassVar[str] = "?"
    add_column: ClassVar[str] = "ADD COLUMN"
    quote_mark = '"'
    types: dict[ColumnKind, str]
    failures: type[Exception]
    """What the driver raises."""

    def __init__(self, config: TargetConfig, batch_rows: int, fs: FileSystem) -> None:
        self.config = config
        self.fs = fs
        self._batch_rows = batch_rows
        self._connection: Any = None
        self._names: dict[Destination, dict[str, str]] = {}
        self._type_names: dict[Destination, dict[str, str]] = {}

    @abstractmethod
    def connect(self) -> Any:
        """A DB-API connection."""

    @abstractmethod
    def insert(self, part: Part, path: Path, delimiters: Delimiters) -> int | None:
        """Load a file. Here and below, the result is the count of rows affected, if it is known."""

    @abstractmethod
    def update(self, layout: ArchiveLayout, rows: list[Row]) -> int | None: ...

    @abstractmethod
    def delete(self, layout: ArchiveLayout, keys: list[Row]) -> int | None: ...

    @abstractmethod
    def type_name(self, column: Any) -> str:
        """The type of an item of a cursor's description."""

    def check_table(self, layout: ArchiveLayout) -> None:  # noqa: B027
        """Raise if a table that exists cannot be archived to."""

    def begin(self) -> None:  # noqa: B027
        """DB-API connections begin a transaction by themselves."""

    def rest(self) -> None:  # noqa: B027
        """There is nothing to load for now."""

    @property
    def connection(self) -> Any:
        self._connection = self._connection or self.connect()
        return self._connection

    def close(self) -> None:
        if self._connection:
            with suppress(self.failures):
                self._connection.close()
            self._connection = None

    def run(self, statement: str, parameters: Sequence[object] = ()) -> Any:
        return self.connection.execute(statement, parameters)

    def count(self, statement: str, parameters: Sequence[object] = ()) -> int:
        """Run a statement, and return how many rows it changed."""
        return int(self.run(statement, parameters).rowcount)

    def quote(self, name: str) -> str:
        return self.quote_mark + name.replace(self.quote_mark, 2 * self.quote_mark) + self.quote_mark

    def table(self, layout: ArchiveLayout) -> str:
        return ".".join(map(self.quote, filter(None, (layout.destination.owner, layout.destination.table))))

    def column(self, layout: ArchiveLayout, field: Field) -> str:
        return self.quote(self._names[layout.destination][field.name])

    def columns(self, layout: ArchiveLayout) -> str:
        return ", ".join(self.column(layout, field) for field in layout.fields)

    def assignments(self, layout: ArchiveLayout, fields: Sequence[Field], joint: str) -> str:
        return joint.join(f"{self.column(layout, field)} = {self.placeholder}" for field in fields)

    def insert_statement(self, layout: ArchiveLayout) -> str:
        values = ", ".join([self.placeholder] * len(layout.fields))
        return f"INSERT INTO {self.table(layout)} ({self.columns(layout)}) VALUES ({values})"

    def batches(self, text: str, delimiters: Delimiters) -> Iterator[list[Row]]:
        rows = delimiters.rows(text)
        while batch := list(islice(rows, self._batch_rows)):
            yield batch

    @contextmanager
    def _transaction(self, doing: str) -> Iterator[None]:
        try:
            self.begin()
            yield
            self.connection.commit()
        except self.failures as error:
            self.close()
            reason = " ".join(str(error).split())[:600]
            raise PeerError(
                f"{self.config.kind} failed while {doing}: {reason} Put that right and run again: "
                "the loader goes on from its last commit."
            ) from error
        except RetickError:
            self.close()
            raise

    def _existing_columns(self, layout: ArchiveLayout) -> dict[str, str] | None:
        """With their types."""
        try:
            description = self.run(f"SELECT * FROM {self.table(layout)} WHERE 1 = 0").description
            return {column[0]: self.type_name(column) for column in description}
        except self.failures:
            self.connection.rollback()
            self.begin()
            return None

    def key_types(self, layout: ArchiveLayout) -> dict[ColumnKind, str]:
        return self.types

    def _create(self, layout: ArchiveLayout) -> None:
        key_types = self.key_types(layout)
        items = [
            f"{self.quote(field.name)} "
            + (f"{key_types[field.kind]} NOT NULL" if field.is_key else f"{self.types[field.kind]} NULL")
            for field in layout.fields
        ]
        if layout.keys:
            items.append(f"PRIMARY KEY ({', '.join(self.quote(field.name) for field in layout.keys)})")
        self.run(f"CREATE TABLE {self.table(layout)} ({', '.join(items)})")

    def prepare(self, layout: ArchiveLayout) -> None:
        """Create the table, or add the columns that it lacks. Names match in any case, if not exactly."""
        if {field.name for field in layout.fields} <= self._names.get(layout.destination, {}).keys():
            return
        with self._transaction(f"preparing the table {layout.destination}"):
            if (existing := self._existing_columns(layout)) is None:
                self._create(layout)
                existing = self._existing_columns(layout) or {}
            self.check_table(layout)
            names = {field.name: field.name for field in layout.fields}
            unclaimed = {name.lower(): name for name in existing if name not in names}
            for field in layout.fields:
                if field.name not in existing and field.name.lower() in unclaimed:
                    names[field.name] = unclaimed.pop(field.name.lower())
                elif field.name not in existing:
                    logger.info("Adding the column %s to %s.", field.name, layout.destination)
                    column = f"{self.quote(field.name)} {self.types[field.kind]}"
                    self.run(f"ALTER TABLE {self.table(layout)} {self.add_column} {column} NULL")
        self._names[layout.destination] = names
        self._type_names[layout.destination] = {
            field.name: existing.get(names[field.name], self.types[field.kind]) for field in layout.fields
        }

    def has_rows(self, layout: ArchiveLayout) -> bool:
        self.prepare(layout)
        with self._transaction(f"reading {layout.destination}"):
            return bool(self.run(f"SELECT COUNT(*) FROM {self.table(layout)}").fetchall()[0][0])

    def checkpoints(self) -> dict[str, ArchivedPosition]:
        """By the name of the archived table."""
        self.prepare(CHECKPOINTS)
        with self._transaction("reading its checkpoints"):
            rows = self.run(f"SELECT {self.columns(CHECKPOINTS)} FROM {self.table(CHECKPOINTS)}").fetchall()
        return {row[0]: ArchivedPosition(row[1], row[2], int(row[3]), row[4], int(row[5])) for row in rows}

    def apply(self, load: Load) -> None:
        """The rows and their checkpoints, or neither."""
        for layout in CHECKPOINTS, *(part.layout for part in load.parts):
            self.prepare(layout)
        tables = ", ".join(str(part.layout.destination) for part in load.parts)
        with self._transaction(f"loading {load.manifest} into {tables}"):
            for part in load.parts:
                self._move_checkpoint(part)
                if part.replaces:
                    self.run(f"DELETE FROM {self.table(part.layout)}")
                for verb in filter(part.row_counts.__contains__, Verb):
                    self._apply_file(part, verb, load.path(part, verb), load.delimiters)

    def _move_checkpoint(self, part: Part) -> None:
        """Only from where this loader left it, so that two loaders cannot both archive a row."""
        name, (key, *others) = str(part.layout.destination), CHECKPOINTS.fields
        if part.before is None:
            self.run(self.insert_statement(CHECKPOINTS), [name, *astuple(part.after)])
            return
        statement = (
            f"UPDATE {self.table(CHECKPOINTS)} SET {self.assignments(CHECKPOINTS, others, ', ')} "
            f"WHERE {self.assignments(CHECKPOINTS, [key, others[-1]], ' AND ')}"
        )
        if self.count(statement, [*astuple(part.after), name, part.before.version]) != 1:
            raise RetickError(
                f"the checkpoint of {name} was moved by another loader, or by hand. Run only one."
            )

    def _refuse_rounding(self, layout: ArchiveLayout, verb: Verb, path: Path, delimiters: Delimiters) -> None:
        type_names = self._type_names[layout.destination]
        checks = [
            (place, field, fits)
            for place, field in enumerate(layout.keys if verb is Verb.DELETE else layout.fields)
            if (fits := rounding_check(field.kind, type_names[field.name]))
        ]
        for row in delimiters.rows(path.read_bytes().decode()) if checks else ():
            for place, field, fits in checks:
                if (cell := row[place]) is not None and not fits(cell):
                    raise DataError(
                        f"the column {field.name} of {layout.destination} is {type_names[field.name]}, which "
                        f"would round {cell[:100]} or misread it. Change its type to "
                        f"{self.types[field.kind]} with ALTER TABLE, or rename it so that the loader adds a "
                        "new one. Then run again: the loader goes on from its last commit."
                    )

    def _apply_file(self, part: Part, verb: Verb, path: Path, delimiters: Delimiters) -> None:
        self._refuse_rounding(part.layout, verb, path, delimiters)
        if verb is Verb.INSERT:
            counts = [self.insert(part, path, delimiters)]
        else:
            change = self.update if verb is Verb.UPDATE else self.delete
            counts = [
                change(part.layout, rows) for rows in self.batches(path.read_bytes().decode(), delimiters)
            ]
        if None not in counts and (total := sum(filter(None, counts))) != part.row_counts[verb]:
            raise DataError(
                f"{path} should {verb} {part.row_counts[verb]:,} rows of {part.layout.destination}, and "
                f"would {verb} {total:,}: something else has changed the table. To archive a window afresh, "
                f"empty its table and delete its row in {CHECKPOINTS.destination}."
            )
