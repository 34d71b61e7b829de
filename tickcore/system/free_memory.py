"""How much more memory this process can take before the kernel kills something."""

from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path, PurePosixPath
from typing import NamedTuple


class _Hierarchy(NamedTuple):
    mount: str
    limit_file: str
    used_labels: tuple[str, ...]
    """In `memory.stat`. Cached files are left out, as the kernel drops them to make room."""


_V1 = _Hierarchy("sys/fs/cgroup/memory", "memory.limit_in_bytes", ("total_rss", "total_shmem"))
_V2 = _Hierarchy("sys/fs/cgroup", "memory.max", ("anon", "shmem"))
_NO_LIMIT_BYTES = 1 << 62
"""Version 1 has no word for no limit, and gives more than this."""


def free_bytes(root: Path = Path("/")) -> int:
    """The least that the machine, this process's cgroup or any cgroup above it has left."""
    left = [_figures(root / "proc/meminfo")["MemAvailable:"] * 1024]
    for limit, folder, hierarchy in _limits(root):
        with suppress(OSError):
            used = _figures(folder / "memory.stat")
            left.append(limit - sum(used.get(label, 0) for label in hierarchy.used_labels))
    return max(0, min(left))


@cache
def free_memory_files(root: Path = Path("/")) -> tuple[bytes, bytes, bytes, bytes]:
    """For native code: `meminfo`, and the tightest cgroup's limit, its `memory.stat` and the label there."""
    _, folder, hierarchy = min(_limits(root), default=(0, root / _V2.mount, _V2))
    paths = root / "proc/meminfo", folder / hierarchy.limit_file, folder / "memory.stat"
    return bytes(paths[0]), bytes(paths[1]), bytes(paths[2]), f"{hierarchy.used_labels[0]} ".encode()


def _limits(root: Path) -> Iterator[tuple[int, Path, _Hierarchy]]:
    for folder, hierarchy in _cgroups(root):
        with suppress(OSError, ValueError):  # The cgroup is out of sight, or its limit is "max".
            if (limit := int((folder / hierarchy.limit_file).read_text())) < _NO_LIMIT_BYTES:
                yield limit, folder, hierarchy


def _figures(path: Path) -> dict[str, int]:
    return {label: int(figure) for label, figure, *_ in map(str.split, path.read_text().splitlines())}


def _cgroups(root: Path) -> Iterator[tuple[Path, _Hierarchy]]:
    """A container may be told its path on the host, and yet have its own cgroup at the top of the mount."""
    with suppress(FileNotFoundError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, name = line.split(":", 2)
            if not controllers or "memory" in controllers.split(","):
                hierarchy, path = _V1 if controllers else _V2, PurePosixPath(name.lstrip("/"))
                yield from ((root / hierarchy.mount / each, hierarchy) for each in (path, *path.parents))
