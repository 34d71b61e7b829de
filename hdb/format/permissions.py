"""Gives what is written to a database the access of what it replaces, or else that of its neighbours.

Only root can give a file away, so the owner is kept only by root. A group can be given only by its members.
Where that would shut readers out of something that exists, the work is refused. Something new is given
narrower access and a warning instead, as a day must still be saved.
"""

from __future__ import annotations

import errno
import os
import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path

from hdb.format.partitions import folder_names
from tickcore.errors import RetickError
from tickcore.system.access import Access, account_name, group_name
from tickcore.system.fs import FileSystem

_CANNOT_GIVE = (errno.EPERM, errno.EINVAL, errno.ENOTSUP)


def not_ours(path: Path | str, needed: Path) -> RetickError:
    """`path` is what could not be written, and `needed` the folder or file to hand over."""
    us = account_name(os.geteuid())
    quoted = shlex.quote(str(needed))
    return RetickError(
        f"the account {us} may not change {path}. No partition was changed. Run this as its owner, or have "
        f"root run: chown -R {us} {quoted} && chmod -R u+w {quoted}"
    )


def require_movable(partition: Path) -> None:
    """A swap moves a partition's folders and then empties them. Its files may be anyone's."""
    for folder in [partition, *(path for path in partition.rglob("*") if path.is_dir())]:
        if not (folder.is_symlink() or os.access(folder, os.R_OK | os.W_OK | os.X_OK)):
            raise not_ours(folder, partition)


def nearest_first(partition: Path, others: Sequence[Path]) -> list[Path]:
    """A partition itself if it exists, then those before it, then those after. `others` are in date order."""
    earlier = [folder for folder in others if folder.name <= partition.name]
    return [*reversed(earlier), *others[len(earlier) :]]


def table_model(name: str, partitions: Sequence[Path]) -> Path | None:
    """The table of this name in the first of `partitions` that has one, or else any table."""

    def candidates() -> Iterator[Path]:
        yield from (folder / name for folder in partitions)
        yield from (folder / other for folder in partitions for other in folder_names(folder))

    return next((table for table in candidates() if table.is_dir()), None)


class Permissions:
    """Without `sync`, the caller makes the changes durable."""

    def __init__(self, fs: FileSystem, *, sync: bool = True) -> None:
        self._fs = fs
        self._sync = sync
        self._warnings: dict[int, str] = {}

    @property
    def warnings(self) -> list[str]:
        return list(self._warnings.values())

    def keep(self, target: Path, replaced: Path) -> None:
        access = Access.of(replaced)
        if not self._give(target, access):
            raise RetickError(
                f"{_cannot_give(replaced, access)}, so its readers would be shut out. No partition was "
                f"changed. {_remedy(access)}, or run this as root."
            )

    def follow(self, target: Path, neighbour: Path) -> None:
        access = Access.of(neighbour)
        if not self._give(target, access.open_to_owner() if target.is_dir() else access):
            self._warnings.setdefault(
                access.gid,
                f"What was added is closed to some readers: {_cannot_give(neighbour, access)}. "
                f"{_remedy(access)}, and give what was added that group and mode.",
            )

    def give_table(self, table: Path, model: Path, *, replaces: bool) -> None:
        """A file that `model` lacks is given the access of its column, or else of the first file there."""
        give = self.keep if replaces else self.follow
        files = {path.name: path for path in sorted(model.iterdir()) if path.is_file()}
        for path in sorted(table.iterdir()) if files else ():
            give(path, files.get(path.name) or files.get(path.name.rstrip("#")) or next(iter(files.values())))
        give(table, model)

    def _give(self, target: Path, access: Access) -> bool:
        """False if some who had access do not get it. Nobody else ever does."""
        try:
            self._fs.set_access(target, access, sync=self._sync)
        except OSError as error:
            if error.errno not in _CANNOT_GIVE:
                raise
            status = target.stat()
            self._fs.set_access(target, access.narrowed_to(status.st_uid, status.st_gid), sync=self._sync)
            return not access.needs_its_group
        return True


def _cannot_give(model: Path, access: Access) -> str:
    acl = " and an ACL" * bool(access.acls[0])
    us = account_name(os.geteuid())
    return f"{model} has the group {group_name(access.gid)}{acl}, which the account {us} cannot give"


def _remedy(access: Access) -> str:
    return f"Add the account to the group {group_name(access.gid)} and start Retick again"
