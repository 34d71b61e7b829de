"""Makes queries see a machine, or a container, with only so much memory free."""

from tickquery import budget


def pretend_free(monkeypatch, folder, machine_bytes, container_bytes=None):
    texts = {
        "meminfo": f"MemTotal: 99999999 kB\nMemFree: 1 kB\nMemAvailable:   {machine_bytes >> 10} kB\n",
        "memory.max": "max\n" if container_bytes is None else f"{container_bytes + 5_000_000}\n",
        "memory.stat": "anon 5000000\nfile 900000000\ninactive_anon 1\n",
    }
    for name, text in texts.items():
        (folder / name).write_text(text)
    monkeypatch.setattr(budget, "FREE_MEMORY_FILES", tuple(bytes(folder / name) for name in texts))
