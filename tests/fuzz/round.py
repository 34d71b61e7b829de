"""One process's worth of fuzzing: `round.py TARGET FOLDER CPU_SECONDS`. `campaign.py` starts it."""

import importlib
import logging
import os
import signal
import sys
import time
import traceback
from pathlib import Path

import atheris
import numpy as np

PACKAGES = ["tickcore", "tickquery", "tickerplant", "hdb", "rdb", "logrecovery", "retick"]
HANG_CPU_S = 10
MAX_ALLOCATION_MB = 512


class Hang(BaseException):
    pass


def _raise_hang(*_):
    raise Hang(f"over {HANG_CPU_S} s of CPU")


def _keep(error, data, findings):
    """The shortest input for each place that raises. Fuzzing goes on, so one fault does not hide the next."""
    frames = traceback.extract_tb(error.__traceback__)
    ours = [
        frame for frame in frames if frame.filename.startswith(str(Path.cwd())) and frame.filename != __file__
    ]
    place = ours[-1] if ours else frames[-1]
    path = findings / f"{type(error).__name__}-{Path(place.filename).stem}-{place.name.strip('<>')}"
    if not path.exists() or len(data) < path.stat().st_size:
        path.write_bytes(data)
        path.with_suffix(".txt").write_text("".join(traceback.format_exception(error)), errors="replace")


def _prepare(target, folder):
    corpus = Path(os.environ["RETICK_CORPUS"])
    for number, seed in enumerate(target.seeds(corpus if corpus.is_dir() else None)):
        (folder / "seeds" / str(number)).write_bytes(seed)
    words = ("".join(f"\\x{byte:02x}" for byte in word.encode()) for word in getattr(target, "WORDS", "\0"))
    (folder / "words").write_text("".join(f'"{word}"\n' for word in words))


def fuzz(name, folder, cpu_s):
    target = importlib.import_module(f"tests.fuzz.targets.{name}")
    _prepare(target, folder)
    assert Path(sys.modules["tickcore.q._wire"].__file__).is_relative_to(Path.cwd()), (
        "not the instrumented copy"
    )
    # Executions and CPU seconds, in a mapped file so that they outlast a crash.
    totals = np.memmap(folder / "totals", np.float64, "r+")
    earlier_s, started_s = float(totals[1]), time.process_time()

    def run_one(data):
        signal.setitimer(signal.ITIMER_PROF, HANG_CPU_S)
        try:
            target.run(data, folder / "scratch")
        except (Exception, Hang) as error:
            _keep(error, data, folder / "findings")
        used_s = time.process_time() - started_s
        totals[:] = totals[0] + 1, earlier_s + used_s
        if used_s >= cpu_s:
            os._exit(0)

    signal.signal(signal.SIGPROF, _raise_hang)
    logging.disable()
    options = {
        "max_len": target.MAX_BYTES,
        "dict": folder / "words",
        "artifact_prefix": f"{folder}/findings/",
        "malloc_limit_mb": MAX_ALLOCATION_MB,
        "timeout": 300,  # By the wall clock, for a loop in native code.
        "report_slow_units": 300,
    }
    flags = [f"-{option}={value}" for option, value in options.items()]
    atheris.Setup([sys.argv[0], *flags, str(folder / "inputs"), str(folder / "seeds")], run_one)
    atheris.Fuzz()


if __name__ == "__main__":
    with atheris.instrument_imports(include=PACKAGES, enable_loader_override=False):
        fuzz(sys.argv[1], Path(sys.argv[2]), float(sys.argv[3]))
