"""The losses that someone has accepted, in `retick$/accepted.json`.

A table's date that is known to lack more logged rows than are listed there is an error, by every route.
"""

from pathlib import Path

from hdb.write.partition_swap import hold_lock
from tickcore.protocol.coverage import Accepted, accepted_from_json, accepted_to_json
from tickcore.system.fs import DISK, PRIVATE_FOLDER, FileSystem
from tickcore.system.versioned_json import StoredFormat

_FORMAT = StoredFormat("list of accepted losses", 1)


def _path(root: Path) -> Path:
    return root / PRIVATE_FOLDER / "accepted.json"


def read_accepted(root: Path) -> Accepted:
    with _FORMAT.parsing(path := _path(root)):
        return accepted_from_json(_FORMAT.read(path)["losses"]) if path.exists() else {}


def accept_losses(root: Path, losses: Accepted, fs: FileSystem = DISK) -> None:
    with hold_lock(fs, root, "accepted"):
        _FORMAT.write(fs, _path(root), {"losses": accepted_to_json({**read_accepted(root), **losses})})
