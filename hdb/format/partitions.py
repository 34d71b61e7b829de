"""Where a database keeps its partitions: in its own folder, or in the segments that `par.txt` lists."""

from __future__ import annotations

import datetime
import os
import re
from collections.abc import Collection
from pathlib import Path

from tickcore.errors import DataError
from tickcore.q.qtypes import QType, date_name, to_q_date
from tickcore.q.schema import ColumnSchema
from tickcore.system.fs import PRIVATE_FOLDER

_DATE = re.compile(r"(\d{4})\.(\d\d)\.(\d\d)")


def date_of(name: str) -> datetime.date | None:
    """The date that a partition's name stands for, if it is one."""
    try:
        return datetime.date(*map(int, found.groups())) if (found := _DATE.fullmatch(name)) else None
    except ValueError:
        return None


def partition_keys(names: Collection[str]) -> tuple[ColumnSchema, dict[str, int]]:
    """What a database is partitioned by, and each partition's value, in order. Other names are left out."""
    if dates := {name: to_q_date(day) for name in sorted(names) if (day := date_of(name))}:
        return ColumnSchema("date", QType.DATE), dates
    if months := [name for name in sorted(names) if re.fullmatch(r"\d{4}\.\d\d", name)]:
        return ColumnSchema("month", QType.MONTH), {
            name: (int(name[:4]) - 2000) * 12 + int(name[5:]) - 1 for name in months
        }
    numbers = sorted((name for name in names if re.fullmatch(r"\d{1,18}", name)), key=int)
    is_years = bool(numbers) and all(len(name) == len("2024") for name in numbers)
    field = ColumnSchema("year", QType.INT) if is_years else ColumnSchema("int", QType.LONG)
    return field, {name: int(name) for name in numbers}


def is_partition_name(name: str) -> bool:
    return bool(partition_keys([name])[1])


def folder_names(folder: str | Path) -> list[str]:
    """The folders in `folder` that q would look at, in name order."""
    with os.scandir(folder) as entries:
        return sorted(
            each.name for each in entries if each.is_dir() and each.name[0] != "." and each.name[-1] != "$"
        )


def table_names(partition: Path) -> list[str]:
    """A folder that is swapped out is soon emptied, so a listing counts only if it was not."""
    while True:
        before = partition.stat()
        names = folder_names(partition)
        after = partition.stat()
        if (before.st_ino, before.st_ctime_ns) == (after.st_ino, after.st_ctime_ns):
            return names


def segments(root: Path) -> list[Path]:
    listing = root / "par.txt"
    if not listing.exists():
        return [root]
    lines = [
        os.fsdecode(line).strip() for line in listing.read_bytes().removeprefix(b"\xef\xbb\xbf").splitlines()
    ]
    folders = [root / line for line in lines if line]
    if not folders:
        raise DataError(f"{listing} lists no segment. Give it one folder a line, or remove it.")
    for folder in folders:
        if not folder.is_dir():
            raise DataError(f"{listing} lists {folder}, which is not a folder. Mount or create it.")
    return folders


def partitions(root: Path) -> dict[str, list[Path]]:
    """Each partition's folders, in name order. A partition has several if segments share it."""
    found: dict[str, list[Path]] = {}
    for segment in segments(root) if root.exists() else ():
        for name in folder_names(segment):
            if name[0] in "0123456789":
                found.setdefault(name, []).append(segment / name)
    return dict(sorted(found.items()))


def dated_partitions(root: Path) -> dict[datetime.date, list[Path]]:
    return {day: folders for name, folders in partitions(root).items() if (day := date_of(name))}


def partition_folder(root: Path, day: datetime.date) -> Path:
    """Where a date lives or, for a new one, where `.Q.par` would put it."""
    places = [segment / date_name(day) for segment in segments(root)]
    present = list(dict.fromkeys(place for place in places if place.exists()))
    if len(present) > 1:
        raise DataError(
            f"{date_name(day)} is in both {present[0].parent} and {present[1].parent}. "
            "Retick writes a date to one segment only: move its tables into one."
        )
    return present[0] if present else places[to_q_date(day) % len(places)]


def _mount_of(folder: Path) -> tuple[int, list[str]]:
    """A rename cannot leave a mount. A bind mount has the device of its source, so its id is needed too."""
    if not folder.exists():
        return _mount_of(folder.parent)
    descriptor = os.open(folder, os.O_PATH)
    try:
        about = Path(f"/proc/self/fdinfo/{descriptor}").read_text()
        return os.fstat(descriptor).st_dev, re.findall(r"mnt_id:\s*(\d+)", about)
    finally:
        os.close(descriptor)


def private_folder_for(root: Path, partition: Path) -> Path:
    """Our folder on the same file system as `partition`, so that a rename can cross between them.

    Older versions of q take everything in a segment for a partition, so it goes beside the segment,
    unless the segment is a mount point or already has one.
    """
    segment = partition.resolve().parent
    if segment == root.resolve():
        return root / PRIVATE_FOLDER
    if (segment / PRIVATE_FOLDER).is_dir() or _mount_of(segment) != _mount_of(segment.parent):
        return segment / PRIVATE_FOLDER
    return segment.parent / PRIVATE_FOLDER / "segments" / segment.name


def writable_private_folder(root: Path, partition: Path) -> Path:
    """The same, or one inside the segment if we may not write beside it. Once made, readers find it there."""
    private = private_folder_for(root, partition)
    existing = next(folder for folder in (private, *private.parents) if folder.exists())
    is_writable = os.access(existing, os.W_OK | os.X_OK)
    return private if is_writable else partition.resolve().parent / PRIVATE_FOLDER
