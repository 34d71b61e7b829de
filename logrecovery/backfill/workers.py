"""Runs functions in other processes: this machine's, or a Dask cluster's. Any thread may call."""

from __future__ import annotations

import logging
import multiprocessing
import os
import pickle
import signal
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing import resource_tracker
from multiprocessing.connection import Connection
from multiprocessing.pool import ThreadPool
from queue import SimpleQueue
from threading import Event, Lock, Thread
from typing import Any, Protocol, TypeVar

from tickcore.errors import PeerError, RetickError, import_extra

T = TypeVar("T")

ATTEMPTS = 3
CLUSTER_WAIT_S = 30

_EXIT_WAIT_S = 5
_WATCH_S = 1.0
_DIED = "every worker that tried it died"
_KILLED = f"{_DIED}. If they ran out of memory, lower --block-size."

_log = logging.getLogger(__name__)


class WorkerBug(RetickError):
    """A function raised an exception in a worker. Its traceback has been logged."""


class Workers(Protocol):
    count: int

    def call(self, function: Callable[..., T], *arguments: object) -> T:
        """Wait for a result. If a worker dies the call is made again, so it must be safe to repeat.

        `function` returns the failures that it expects. Anything that it raises, but for `MemoryError`, is
        a `WorkerBug`, and is not tried again.
        """

    def close(self) -> None:
        """Stop, failing the calls in progress."""


@dataclass(frozen=True)
class _Raised:
    """An exception as text, since not every exception can be pickled."""

    summary: str
    trace: str
    is_memory_error: bool

    @classmethod
    def of(cls, error: Exception) -> _Raised:
        trace = "".join(traceback.format_exception(error))
        return cls(f"{type(error).__name__}: {error}", trace, isinstance(error, MemoryError))


def _result_of(reply: T | _Raised) -> T:
    if isinstance(reply, _Raised):
        if reply.is_memory_error:
            raise MemoryError
        _log.error("a worker raised an exception:\n%s", reply.trace.rstrip())
        raise WorkerBug(f"a worker raised {reply.summary}. This is a bug in Retick: report its traceback.")
    return reply


def _catching(function: Callable[..., T], *arguments: object) -> T | _Raised:
    try:
        return function(*arguments)
    except Exception as error:
        return _Raised.of(error)


def _die_with_parent() -> None:
    """Even in mid-call: the parent's lock has gone, so another backfill may be using the scratch space."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _serve(pipe: Connection[Any, Any]) -> None:
    Thread(target=_die_with_parent, daemon=True).start()
    with suppress(EOFError, ConnectionError):
        while True:
            reply = _catching(_answer, pipe.recv_bytes())
            pipe.send_bytes(pickle.dumps(reply) if isinstance(reply, _Raised) else reply)


def _answer(request: bytes) -> bytes:
    """Pickling is done here, so that a value which cannot be pickled is reported like any other bug."""
    function, arguments = pickle.loads(request)
    return pickle.dumps(function(*arguments))


def _cause_of_death(exit_code: int | None) -> str:
    """Linux ends a process that has run out of memory with SIGKILL."""
    if exit_code == -signal.SIGKILL:
        return _KILLED
    if exit_code is None:
        return f"{_DIED}, or stopped answering."
    if exit_code < 0:
        return f"{_DIED}, the last of signal {-exit_code} ({signal.strsignal(-exit_code)})."
    return f"{_DIED}, the last with exit code {exit_code}."


class _LocalWorker:
    def __init__(self) -> None:
        context = multiprocessing.get_context("spawn")
        self.pipe, theirs = context.Pipe()
        self.process = context.Process(target=_serve, args=(theirs,), daemon=True)
        # Ctrl-C is the parent's to handle, so the worker inherits a mask. Starting the tracker would lift it.
        resource_tracker.ensure_running()
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
        try:
            self.process.start()
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        theirs.close()

    def stop(self) -> None:
        self.process.kill()
        self.process.join()


class LocalWorkers:
    """A process pool would not do: one death there fails every call in progress, and blames none."""

    def __init__(self, count: int) -> None:
        self.count = count
        self._lock = Lock()
        self._is_closed = False
        self._workers = [_LocalWorker() for _ in range(count)]
        self._idle: SimpleQueue[int] = SimpleQueue()
        for slot in range(count):
            self._idle.put(slot)

    def call(self, function: Callable[..., T], *arguments: object) -> T:
        slot = self._idle.get()
        try:
            for _ in range(ATTEMPTS):
                worker = self._workers[slot]
                with suppress(EOFError, OSError):
                    worker.pipe.send((function, arguments))
                    reply: T | _Raised = worker.pipe.recv()
                    return _result_of(reply)
                with self._lock:
                    if self._is_closed:
                        raise PeerError("the workers were stopped.")
                    worker.process.join(_EXIT_WAIT_S)
                    exit_code = worker.process.exitcode
                    worker.stop()
                    self._workers[slot] = _LocalWorker()
            raise PeerError(_cause_of_death(exit_code))
        finally:
            self._idle.put(slot)

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
            for worker in self._workers:
                worker.stop()


class ClusterWorkers:
    """The scheduler itself moves a dead worker's calls to another. With none left, it would wait for ever."""

    def __init__(self, address: str) -> None:
        self._dask = import_extra("distributed", "cluster")
        self._lock, self._closed = Lock(), Event()
        self._fault = ""
        options = {"timeout": CLUSTER_WAIT_S, "set_as_default": False}
        try:
            # Dask's timeout leaves out its handshake. This pool's thread can be abandoned in it.
            with ThreadPool(1) as pool:
                self._client = pool.apply_async(self._dask.Client, [address], options).get(CLUSTER_WAIT_S)
        except multiprocessing.TimeoutError:
            raise PeerError(
                f"cannot reach a Dask scheduler at {address}: no answer within {CLUSTER_WAIT_S:g} s."
            ) from None
        except (OSError, ValueError) as error:
            raise PeerError(f"cannot reach a Dask scheduler at {address}: {error}") from None
        try:
            self._client.wait_for_workers(1, timeout=CLUSTER_WAIT_S)
        except TimeoutError:
            self.close()
            raise PeerError(f"the Dask scheduler at {address} has no workers. Start some.") from None
        self.count: int = sum(self._client.nthreads().values())
        Thread(target=self._watch, args=(address,), daemon=True).start()

    def _watch(self, address: str) -> None:
        """Fails every call, in progress or to come, once the cluster has been empty for `CLUSTER_WAIT_S`."""
        deadline_s = None
        while not self._closed.wait(_WATCH_S):
            if self._has_workers():
                deadline_s = None
            elif deadline_s is None and not self._closed.is_set():
                deadline_s = time.monotonic() + CLUSTER_WAIT_S
                _log.warning("no worker is left at %s. Waiting %g s for one.", address, CLUSTER_WAIT_S)
            elif deadline_s is not None and time.monotonic() >= deadline_s:
                self._fault = (
                    f"the Dask cluster at {address} has had no workers for {CLUSTER_WAIT_S:g} s. "
                    "Start some, and run the backfill again."
                )
                self.close()

    def _has_workers(self) -> bool:
        try:
            return bool(self._client.nthreads())
        except Exception:  # Dask raises many kinds when its scheduler has gone.
            return False

    def call(self, function: Callable[..., T], *arguments: object) -> T:
        try:
            reply: T | _Raised = self._client.submit(_catching, function, *arguments, pure=False).result()
        except self._dask.KilledWorker:
            raise PeerError(_KILLED) from None
        except Exception as error:
            raise PeerError(
                self._fault
                or f"the cluster failed: {type(error).__name__}: {error}. Its workers need this version of "
                "Retick, and the logs and the HDB at the same paths."
            ) from error
        return _result_of(reply)

    def close(self) -> None:
        with self._lock:
            self._closed.set()
            self._client.close()
