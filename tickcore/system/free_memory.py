"""How much more memory this process can take before the kernel kills something."""

from collections.abc import Iterator
from contextlib import suppress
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
    for folder, hierarchy in _cgroups(root):
        with suppress(OSError, ValueError):  # The cgroup is out of sight, or its limit is "max".
            if (limit := int((folder / hierarchy.limit_file).read_text())) < _NO_LIMIT_BYTES:
                used = _figures(folder / "memory.stat")
                left.append(limit - sum(used.get(label, 0) for label in hierarchy.used_labels))
    return max(0, min(left))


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
