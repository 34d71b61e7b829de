"""Looks through a database for whatever would make q, or us, fail or answer wrongly."""

from __future__ import annotations

import datetime
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from hdb.format.column_reader import ColumnFile
from hdb.format.headers import Style
from hdb.format.manifest import Manifest
from hdb.format.mapped_file import starts_with
from hdb.format.partitions import date_of, folder_names, partitions, segments
from hdb.format.splay import COLUMN_LIST, SplayedTable, State, examine, schema_of
from hdb.format.sym_file import Domains, read_names
from hdb.read.database import Database
from tickcore.errors import DataError, describe_os_error
from tickcore.q.qtypes import Attribute, QType, to_q_date
from tickcore.q.schema import SYM, TableSchema
from tickcore.q.values import to_name

_CHUNK_ROWS = 1 << 20
_Q_FILE_STARTS = (b"\xff\x01", b"\xfe", b"\xfd\x20")


@dataclass
class Checked:
    """A problem makes queries fail or answer wrongly. A note does not."""

    table_count: int = 0
    row_count: int = 0
    problems: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @contextmanager
    def noting_faults(self) -> Iterator[None]:
        try:
            yield
        except DataError as error:
            self.problems.append(str(error))
        except OSError as error:
            self.problems.append(describe_os_error(error))


def check(path: Path, days: Collection[datetime.date] = (), quick: bool = False) -> Checked:
    """Check some dates, or everything. A quick check looks at the lengths of files, and reads no rows."""
    database = Database(path, single_pass=True)
    database.require((), days)
    found = Checked()
    if database.is_intraday:
        _check_intraday(database, days, found)
    else:
        _Checker(database, found, quick).run(days)
    return found


def _check_intraday(database: Database, days: Collection[datetime.date], found: Checked) -> None:
    for source in database.values():
        for date in map(to_q_date, days or database.dates):
            found.table_count += 1
            with found.noting_faults():
                found.row_count += sum(map(len, source.scan(date, source.schema.column_names, None)))


class _Checker:
    def __init__(self, database: Database, found: Checked, quick: bool) -> None:
        self._database = database
        self._path = database.path
        self._root = database.root
        self._domains = Domains(database.root)
        self._found = found
        self._quick = quick
        self._latest: dict[str, tuple[TableSchema, Path]] = {}

    def run(self, days: Collection[datetime.date]) -> None:
        if (self._path / COLUMN_LIST).exists():
            self._check_table(self._path)
            return
        with self._found.noting_faults():
            self._check_sym()
        if self._database.is_one_partition:
            self._check_partition([self._path], set())
            return
        self._check_root()
        found = partitions(self._path)
        every = {name: found[name] for name in self._database.partitions}
        tables = {name for folders in every.values() for folder in folders for name in folder_names(folder)}
        for name, folders in reversed(every.items()):
            if not days or date_of(name) in days:
                self._check_partition(folders, tables)

    def _check_sym(self) -> None:
        path = self._root / SYM
        if path.is_file() and (repeats := [name for name, n in Counter(read_names(path)).items() if n > 1]):
            self._found.notes.append(f"{path} holds some names twice, such as `{to_name(repeats[0])}")

    def _stray(self, path: Path) -> None:
        self._found.problems.append(
            f"{path} is not q's, and may stop q from loading the database. Move it, or end its name with $."
        )

    def _check_root(self) -> None:
        for folder in dict.fromkeys([self._path, *segments(self._path)]):
            for entry in sorted(folder.iterdir()):
                name = entry.name
                if name.endswith(("$", "#", ".q", ".k")) or name in ("par.txt", "html"):
                    continue
                if name[0].isdigit():
                    if not entry.is_dir() or name not in self._database.partitions:
                        self._stray(entry)
                elif folder != self._path or name.startswith(".") or not _is_loadable(entry):
                    self._stray(entry)
                elif (entry / COLUMN_LIST).exists():
                    self._check_table(entry)

    def _check_partition(self, folders: list[Path], tables: set[str]) -> None:
        for folder in folders:
            present = folder_names(folder)
            for entry in sorted(folder.iterdir()):
                if entry.name in present:
                    self._check_table(entry)
                elif not entry.name.endswith("$"):
                    self._stray(entry)
            if missing := ", ".join(sorted(tables - set(present))):
                remedy = (
                    "Any recovery into this database gives it empty copies, as .Q.chk does."
                    if self._database.dates
                    else "Give it empty copies with .Q.chk."
                )
                self._found.problems.append(
                    f"{folder} lacks {missing}, so q's queries of that partition fail. {remedy}"
                )
            with self._found.noting_faults():
                self._check_origins(folder)

    def _check_origins(self, folder: Path) -> None:
        for name, origin in Manifest(self._root, folder).origins().items():
            if not origin.is_finished:
                self._found.notes.append(f"{folder / name} was recovered from only some of its day's logs")
            if origin.syms or not origin.is_complete:
                self._found.notes.append(
                    f"{folder / name} may lack logged rows, by a filter, a hook or damage"
                )

    def _check_table(self, folder: Path) -> None:
        self._found.table_count += 1
        with self._found.noting_faults():
            condition = examine(folder)
            if condition.state is State.HALF_WRITTEN:
                raise DataError(condition.problem)
            self._found.row_count += condition.row_count
            with SplayedTable(folder) as table:
                if condition.row_count:
                    self._check_drift(folder, schema_of(folder.name, table.columns.items()))
                for column in () if self._quick else table.columns.values():
                    self._check_rows(column)

    def _check_drift(self, folder: Path, schema: TableSchema) -> None:
        latest, place = self._latest.setdefault(schema.name, (schema, folder))
        ours, theirs = schema.qtypes, latest.qtypes
        if missing := ", ".join(name for name in theirs if name not in ours):
            self._found.problems.append(
                f"{folder} lacks {missing}, which {place} has. Retick reads nulls there, and q fails. "
                "Recover the date again with the current schema."
            )
        for name in ours.keys() & theirs.keys():
            if ours[name] is not theirs[name]:
                self._found.problems.append(
                    f"{folder / name} is {ours[name].label}, and {place / name} is {theirs[name].label}. "
                    "Recover the date again with the current schema."
                )
        if extra := ", ".join(name for name in ours if name not in theirs):
            self._found.notes.append(f"{folder} has {extra}, which queries do not show as {place} lacks it")
        elif not missing and list(ours) != list(theirs):
            self._found.notes.append(f"{folder} has its columns in another order than {place}")

    def _check_rows(self, column: ColumnFile) -> None:
        header = column.header
        is_sorted = header.attribute is Attribute.SORTED and header.style is Style.PLAIN
        if header.style is Style.PLAIN and not column.is_compressed and not is_sorted:
            return
        column.check_index()
        for start in range(0, column.row_count, _CHUNK_ROWS):
            stop = min(start + _CHUNK_ROWS, column.row_count)
            column.read(start, stop, self._domains)
            if is_sorted and column.qtype is not QType.GUID:
                values = column.stored(max(start - 1, 0), stop)
                if (values[1:] < values[:-1]).any():
                    raise DataError(f"{column.path} is marked s#, and is not sorted. Sort the table again.")


def _is_loadable(path: Path) -> bool:
    return path.is_dir() or starts_with(path, _Q_FILE_STARTS)
