"""Keeps what a replay set aside, once its rows are about to be published."""

import datetime
import filecmp
import itertools
from collections.abc import Iterable
from pathlib import Path

from hdb.write.store import Store
from tickcore.q.qtypes import date_name
from tickcore.system.fs import FileSystem

_COPY_BYTES = 1 << 20


def keep_aside(drafts: Iterable[Path], store: Store, date: datetime.date, fs: FileSystem) -> list[str]:
    """Copy files from scratch to the HDB's `retick$/rejects/<date>`, never over different bytes."""
    return [str(_keep(draft, store.private / "rejects" / date_name(date), fs)) for draft in drafts]


def _keep(draft: Path, folder: Path, fs: FileSystem) -> Path:
    numbered = (folder / f"{draft.stem}.{number}{draft.suffix}" for number in itertools.count(2))
    places = itertools.chain([folder / draft.name], numbered)
    place = next(place for place in places if not place.exists() or filecmp.cmp(draft, place, shallow=False))
    fs.ensure_folder(folder, 0o700)  # These are rows too, and the partitions may be closed to others.
    if not place.exists():
        with draft.open("rb") as source, fs.drafting(place, folder / f".{draft.name}.draft") as file:
            while piece := source.read(_COPY_BYTES):
                file.append(piece)
    fs.sync_folder(folder)
    return place
