"""A file system that knows what has been synced, and can lose the rest.

Changes go to a real folder, so that production code reads them as usual. Beside it is kept the state that is
certain to be on the disk, and the changes that may not be. `restart` leaves the folder with the first and a
random part of the second.

The rules are as weak as POSIX allows, but for three that every journalling file system keeps: a sector is
written whole, a rename happens whole, and a name is never changed by a later step without the earlier steps
on that name. Each folder directly under the root is a file system of its own.
"""

import errno
import os
import threading
from dataclasses import dataclass, field
from pathlib import Path
from random import Random

import xxhash

from tickcore.system.fs import File, FileSystem

SECTOR_BYTES = 512


class Stopped(SystemExit):
    """Raised by the call at which the process dies, and by every call after it. Even asyncio lets it out."""


@dataclass(eq=False)
class Content:
    """`versions` is what the file has held since it was last synced, oldest first."""

    on_disk: bytes = b""
    cached: bytes = b""
    versions: list = field(default_factory=list)
    abandoned: set = field(default_factory=set)
    """Sectors whose write failed. As in Linux, they stay in the cache but are never written again."""

    def change(self, cached, start, stop):
        self.cached = cached
        self.versions.append(cached)
        if self.abandoned:
            self.abandoned -= set(range(start - start % SECTOR_BYTES, stop, SECTOR_BYTES))

    def sync(self):
        if self.versions:
            self.on_disk = self._mix(len(self.cached), lambda: self.cached) if self.abandoned else self.cached
            self.versions = []

    def fail_to_sync(self, dice):
        self.on_disk = self._mix(len(self.cached), lambda: dice.choice([self.on_disk, self.cached]))
        self.versions = []
        self.abandoned = {
            at
            for at in range(0, len(self.cached), SECTOR_BYTES)
            if self.on_disk[at : at + SECTOR_BYTES] != self.cached[at : at + SECTOR_BYTES]
        }

    def drop_abandoned(self):
        self.cached, self.abandoned = self._mix(len(self.cached), lambda: self.cached), set()

    def lose_power(self, dice, fates):
        """Torn, the file has any size that it had or was growing to, and each sector is of any age."""
        fate, versions = dice.choice(fates), [self.on_disk, *self.versions]
        if fate == "kept":
            self.sync()
        elif fate == "torn":
            size = len(dice.choice(versions))
            size = dice.choice([size, len(self.cached), dice.randint(min(len(self.on_disk), size), size)])
            self.on_disk = self._mix(
                size, lambda: dice.choice([self.on_disk, self.cached, dice.choice(versions)])
            )
        self.cached, self.versions, self.abandoned = self.on_disk, [], set()

    def _mix(self, size, pick):
        sectors = (
            (self.on_disk if at in self.abandoned else pick())[at : at + SECTOR_BYTES]
            for at in range(0, size, SECTOR_BYTES)
        )
        return b"".join(sector.ljust(SECTOR_BYTES, b"\0") for sector in sectors)[:size]


@dataclass(eq=False)
class Folder:
    synced: dict = field(default_factory=dict)
    current: dict = field(default_factory=dict)


@dataclass(eq=False)
class Symlink:
    destination: Path


@dataclass(eq=False)
class NameChange:
    """`edits` are (folder, name, before, after), and happen together. Syncing a `home` makes them certain."""

    edits: list
    homes: list
    volume: str

    def slots(self):
        return {(folder, name) for folder, name, _, _ in self.edits}

    def settle(self):
        if all(folder.synced.get(name) is before for folder, name, before, _ in self.edits):
            for folder, name, _, after in self.edits:
                _set(folder.synced, name, after)


def _set(entries, name, node):
    if node is None:
        del entries[name]
    else:
        entries[name] = node


def _snapshot(path):
    if path.is_symlink():
        return Symlink(path.readlink())
    if not path.is_dir():
        return Content(data := path.read_bytes(), data)
    entries = {child.name: _snapshot(child) for child in sorted(path.iterdir())}
    return Folder(entries, dict(entries))


class SimulatedFile(File):
    def __init__(self, disk, content, path, descriptor):
        super().__init__(path, descriptor)
        self._disk, self._content = disk, content
        self._is_open = True

    def write_at(self, offset_bytes, data):
        data = memoryview(data).tobytes()
        try:
            self._disk.step("write", self.path)
        except OSError:
            size_bytes = self.size_bytes
            self._write(offset_bytes, data[: len(data) // 2])
            self.size_bytes = size_bytes
            raise
        self._write(offset_bytes, data)

    def _write(self, start, data):
        super().write_at(start, data)
        if data:
            old, stop = self._content.cached, start + len(data)
            self._content.change(old[:start].ljust(start, b"\0") + data + old[stop:], start, stop)

    def truncate(self, size_bytes):
        self._disk.step("truncate", self.path)
        super().truncate(size_bytes)
        old = self._content.cached
        self._content.change(old[:size_bytes].ljust(size_bytes, b"\0"), size_bytes, len(old))

    def start_writeback(self):
        pass

    def sync(self):
        try:
            if self._disk.step_sync("sync", self.path):
                self._content.sync()
        except OSError:
            self._content.fail_to_sync(self._disk.dice_for(self.path.name))
            raise

    def drop_cache(self):
        self._content.drop_abandoned()
        os.pwrite(self.descriptor, self._content.cached, 0)

    def close(self):
        if self._is_open:
            self._is_open = False
            super().close()


class SimulatedDisk(FileSystem):
    """Whatever `root` holds at first is taken to be synced. Only one thread may use it.

    `fate` is asked about each call, and may raise `Stopped` or give the number of an error to fail with.
    """

    is_syncing = True

    def __init__(self, root, seed=0):
        self.root, self.seed = Path(root), seed
        self.trace = []
        self.boot_count = 0
        self._top = _snapshot(self.root)
        # Manifests know a folder by its inode, so one that may come back is parked rather than deleted.
        self._attic = self.root.with_name(f"{self.root.name}.attic")
        self._attic.mkdir()
        self._numbers = {}
        self._thread = threading.get_ident()
        self._files, self._changes, self._opened = [], [], {}
        self.revive()

    def stop(self):
        """Have the process die here, so that nothing it does on the way out reaches the disk."""
        self._is_stopped = True

    def revive(self):
        """End the process, as SIGKILL does, but keep the power on: what is unsynced stays at risk."""
        for file in self._files:
            file.close()
        self._files, self._is_stopped = [], False
        self.fate = lambda call: None

    def restart(self):
        """Cut the power, and come back with what the disk kept."""
        self.revive()
        self.boot_count += 1
        dice = self.dice_for("power cut")
        survival = dice.choice([0, 0, 0.5, 0.9, 0.6, "latest"])
        latest = self._changes[-dice.randint(1, 4) :]
        for change in self._changes:
            if (
                change in latest
                if survival == "latest"
                else self.dice_for(change.edits[0][1]).random() < survival
            ):
                change.settle()
        fates = dice.choice([["dropped"], ["torn"], ["kept", "dropped", "torn"]])
        self.trace.append(f"POWER CUT: unsynced names kept: {survival}; unsynced data: {', '.join(fates)}")
        self._take_down(self.root, self._top)
        self._put_up(self.root, self._top, fates)
        self._changes, self._opened = [], {}

    def _take_down(self, path, folder):
        for name, node in list(folder.current.items()):
            if isinstance(node, Folder):
                self._take_down(path / name, node)
            if folder.synced.get(name) is not node:
                self._delete(path / name, folder.current.pop(name))

    def _put_up(self, path, folder, fates):
        for name, node in sorted(folder.synced.items()):
            if isinstance(node, Folder):
                if name not in folder.current:
                    self._parked(node).rename(path / name)
                self._put_up(path / name, node, fates)
            elif isinstance(node, Symlink):
                if name not in folder.current:
                    (path / name).symlink_to(node.destination)
            elif node in self._opened or name not in folder.current:
                node.lose_power(self.dice_for(f"{path.name}/{name}"), fates)
                (path / name).write_bytes(node.on_disk)
        folder.current = dict(folder.synced)

    def _parked(self, folder):
        return self._attic / self._numbers.setdefault(folder, str(len(self._numbers)))

    def _delete(self, path, node):
        if isinstance(node, Folder):
            path.rename(self._parked(node))
        else:
            path.unlink()

    def boot_id(self):
        return str(self.boot_count)

    def dice_for(self, subject):
        """Dice of its own, so that a change to one part of the product leaves a seed's other draws alone."""
        return Random(xxhash.xxh3_64_intdigest(f"{self.seed} {self.boot_count} {subject}".encode()))

    def step(self, action, path):
        assert threading.get_ident() == self._thread, "another thread would keep the seed from replaying"
        if self._is_stopped:
            raise Stopped
        call = f"{action} {str(path)[len(str(self.root)) + 1 :]}"
        try:
            error = self.fate(call)
        except Stopped:
            self.trace.append(f"STOPPED before {call}")
            self.stop()
            raise
        self.trace.append(f"{errno.errorcode[error]} at {call}" if error else call)
        if error:
            raise OSError(error, os.strerror(error), str(path))

    def step_sync(self, action, path):
        """Whether this sync takes effect."""
        self.step(action, path)
        return self.is_syncing

    def _names(self, path):
        return os.path.normpath(path).split("/")[len(self.root.parts) :]

    def _node(self, path):
        node = self._top
        for name in self._names(path):
            node = node.current[name]
        return node

    def _change(self, settings, homes):
        """`settings` gives each path its new node, or None."""
        edits = [
            (folder, path.name, folder.current.get(path.name), node)
            for path, node in settings.items()
            for folder in [self._node(path.parent)]
        ]
        folders = [self._node(home.parent) for home in homes]
        self._changes.append(NameChange(edits, folders, self._names(homes[0])[0]))
        for folder, name, _, node in edits:
            _set(folder.current, name, node)

    def _open(self, path, flags, mode):
        self.step("open", path)
        descriptor = os.open(path, os.O_RDWR | flags, mode)
        if (content := self._node(path.parent).current.get(path.name)) is None:
            self._change({path: (content := Content())}, [path])
        elif flags & os.O_TRUNC:
            content.change(b"", 0, len(content.cached))
        self._opened[content] = self._names(path)[0]
        self._files.append(SimulatedFile(self, content, path, descriptor))
        return self._files[-1]

    def make_folder(self, path, mode=0o777):
        if not path.is_dir():
            self.step("mkdir", path)
            super().make_folder(path, mode)
            self._change({path: Folder()}, [path])

    def set_access(self, path, access, *, sync=True):
        """Access is not modelled, so to stop here is the same as to stop at the next call."""
        if self._is_stopped:
            raise Stopped
        super().set_access(path, access, sync=False)

    def make_symlink(self, path, destination):
        self.step("symlink", path)
        super().make_symlink(path, destination)
        self._change({path: Symlink(destination)}, [path])

    def rename(self, source, target):
        self.step("rename", target)
        super().rename(source, target)
        self._change({target: self._node(source), source: None}, [target, source])

    def exchange(self, first, second):
        self.step("exchange", second)
        super().exchange(first, second)
        self._change({first: self._node(second), second: self._node(first)}, [first, second])

    def link(self, source, target):
        self.step("link", target)
        super().link(source, target)
        self._change({target: self._node(source)}, [target])

    def remove(self, path):
        if os.path.lexists(path):
            node = self._node(path)
            for name in sorted(node.current) if isinstance(node, Folder) else ():
                self.remove(path / name)
            self.step("remove", path)
            self._delete(path, node)
            self._change({path: None}, [path])

    def sync_folder(self, path):
        if not path.is_dir():
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), str(path))
        if self.step_sync("sync-folder", path):
            folder, slots, certain = self._node(path), set(), []
            for change in reversed(self._changes):
                if folder in change.homes or (slots and slots & change.slots()):
                    slots |= change.slots()
                    certain.append(change)
            self._settle(certain[::-1])

    def sync_everything(self, path):
        volume = self._names(path)[0]
        if self.step_sync("sync-everything", path):
            self._settle([change for change in self._changes if change.volume == volume])
            for content in (content for content, home in self._opened.items() if home == volume):
                content.sync()

    def _settle(self, changes):
        for change in changes:
            change.settle()
        settled = set(changes)
        self._changes = [change for change in self._changes if change not in settled]
