"""Makes queries see a machine, or a service's cgroup, with only so much memory free."""

from tickcore.system.free_memory import free_memory_files
from tickquery import budget


def pretend_free(monkeypatch, root, machine_bytes, container_bytes=None):
    cgroup, limit = (
        "sys/fs/cgroup/system.slice",
        "max" if container_bytes is None else container_bytes + 5_000_000,
    )
    texts = {
        "proc/meminfo": f"MemTotal: 99999999 kB\nMemFree: 1 kB\nMemAvailable:   {machine_bytes >> 10} kB\n",
        "proc/self/cgroup": "0::/system.slice/retick.service\n",
        f"{cgroup}/memory.max": f"{limit}\n",
        f"{cgroup}/memory.stat": "anon 5000000\nfile 900000000\ninactive_anon 1\n",
    }
    for name, text in texts.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    monkeypatch.setattr(budget, "free_memory_files", lambda: free_memory_files.__wrapped__(root))
