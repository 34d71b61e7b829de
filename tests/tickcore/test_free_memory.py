import pytest

from tickcore.system.free_memory import free_bytes

V1, V2 = "sys/fs/cgroup/memory", "sys/fs/cgroup"
MACHINE_BYTES = 1024_000


def v1(path, limit, used):
    stat = f"rss 1\ntotal_cache 999\ntotal_rss {used - 5}\ntotal_shmem 5\n"
    return {f"{V1}/{path}/memory.limit_in_bytes": limit, f"{V1}/{path}/memory.stat": stat}


def v2(path, limit, used):
    return {
        f"{V2}/{path}/memory.max": limit,
        f"{V2}/{path}/memory.stat": f"anon {used - 5}\nfile 999\nshmem 5\n",
    }


@pytest.mark.parametrize(
    ("membership", "files", "expected"),
    [
        pytest.param(None, {}, MACHINE_BYTES, id="no cgroups"),
        pytest.param("0::/", v2("", 500, 100), 400, id="v2 container"),
        pytest.param("0::/a/b", v2("a/b", 500, 100) | v2("a", "max", 100), 400, id="v2 service"),
        pytest.param("0::/a/b", v2("a/b", 500, 100) | v2("a", 900, 800), 100, id="v2 crowded parent"),
        pytest.param("0::/a", v2("a", 10**9, 100), MACHINE_BYTES, id="limit above the machine"),
        pytest.param("0::/a", v2("a", 500, 600), 0, id="over the limit"),
        pytest.param(
            "4:memory:/a\n3:cpu:/b\n0::/", v1("a", 500, 100) | v1("b", 50, 10), 400, id="v1 service"
        ),
        pytest.param("4:cpu,memory:/docker/1f", v1("", 500, 100), 400, id="v1 container"),
        pytest.param("4:memory:/a", v1("a", 9223372036854771712, 100), MACHINE_BYTES, id="v1 no limit"),
    ],
)
def test_the_tightest_limit_counts(tmp_path, membership, files, expected):
    proc = {
        "proc/meminfo": "MemTotal: 4000 kB\nMemAvailable:   1000 kB\nHugePages_Total: 0",
        "proc/self/cgroup": membership,
    }
    for name, text in (proc | files).items():
        if text is not None:
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(str(text))
    assert free_bytes(tmp_path) == expected
