"""One supervised process: starting it, noticing its end, and deciding when to start it again."""

import ctypes
import logging
import os
import signal
import subprocess
import sys
from functools import partial
from pathlib import Path
from typing import Any

from retick.supervisor.system import Member
from tickcore.errors import ExitCode
from tickcore.system.clock import Clock

FIRST_DELAY_S = 0.25
LONGEST_DELAY_S = 30.0
STEADY_S = 10.0
"""A process that lived this long is restarted after the first delay again."""

_PR_SET_PDEATHSIG = 1
_prctl = ctypes.CDLL(None).prctl

logger = logging.getLogger(__name__)


def spawn(arguments: list[str], log: Path, *, outlives_us: bool = False) -> subprocess.Popen[bytes]:
    """Start a `retick` command in a session of its own, where the terminal's Ctrl-C does not reach it."""
    with log.open("ab") as output:
        return subprocess.Popen(
            # -P keeps the working folder off the module path: a system has an `hdb` folder of its own.
            [sys.executable, "-P", "-m", "retick", *arguments],
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
            preexec_fn=None if outlives_us else partial(_end_with, os.getpid()),
        )


def _end_with(parent_pid: int) -> None:
    """Have the kernel send SIGTERM when the parent dies, even by SIGKILL."""
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    _prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGTERM))
    if os.getppid() != parent_pid:
        os._exit(ExitCode.FAILED)


def last_line(log: Path) -> str:
    with log.open("rb") as file:
        file.seek(max(0, log.stat().st_size - 2000))
        return file.read().decode(errors="replace").strip().rpartition("\n")[2]


class Child:
    def __init__(self, member: Member, log: Path, clock: Clock) -> None:
        self.member = member
        self.process: subprocess.Popen[bytes] | None = None
        self.start_due_s: float | None = clock.monotonic_s()
        self._log = log
        self._clock = clock
        self._started_s = 0.0
        self._delay_s = FIRST_DELAY_S
        self._start_count = 0
        self._last_exit: str | None = None
        self._ended_as = "stopped"

    def tend(self) -> None:
        """Take note if the process has ended, and start it if that is due."""
        if self.process is not None and (exit_code := self.process.poll()) is not None:
            self.process = None
            self._note_exit(exit_code)
        if self.start_due_s is not None and self._clock.monotonic_s() >= self.start_due_s:
            self._start()

    def _start(self) -> None:
        self.start_due_s = None
        self._started_s = self._clock.monotonic_s()
        self._start_count += 1
        try:
            self.process = spawn(["run", str(self.member.file.absolute())], self._log)
        except OSError as error:
            self._last_exit = f"could not start: {error}"
            self._back_off()
        else:
            logger.info("%s started, pid %d, output in %s", self.member.name, self.process.pid, self._log)

    def _note_exit(self, exit_code: int) -> None:
        if exit_code < 0:
            self._last_exit = f"ended by signal {-exit_code}"
        else:
            cause = f" ({last_line(self._log)})" if exit_code and self._log.exists() else ""
            self._last_exit = f"exited with code {exit_code}{cause}"
        if self.member.runs_once and exit_code >= 0:
            self._ended_as = "finished" if exit_code == ExitCode.CLEAN else "failed"
            logger.info("%s %s; it runs only once", self.member.name, self._last_exit)
        else:
            self._back_off()

    def _back_off(self) -> None:
        now_s = self._clock.monotonic_s()
        if now_s - self._started_s >= STEADY_S:
            self._delay_s = FIRST_DELAY_S
        logger.warning("%s %s; restarting in %g s", self.member.name, self._last_exit, self._delay_s)
        self.start_due_s = now_s + self._delay_s
        self._delay_s = min(2 * self._delay_s, LONGEST_DELAY_S)

    def describe(self) -> dict[str, Any]:
        idle_state = self._ended_as if self.start_due_s is None else "restarting"
        return {
            "state": "running" if self.process else idle_state,
            "pid": self.process.pid if self.process else None,
            "restarts": max(0, self._start_count - 1),
            "last_exit": self._last_exit,
        }
