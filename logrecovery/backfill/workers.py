"""Runs functions in other processes: this machine's, or a Dask cluster's. Any thread may call."""

from __future__ import annotations

import multiprocessing
import os
import signal
from collections.abc import Callable
from contextlib import suppress
from multiprocessing import resource_tracker
from multiprocessing.connection import Connection
from multiprocessing.pool import ThreadPool
from queue import SimpleQueue
from threading import Lock, Thread
from typing import Any, Protocol, TypeVar

from tickcore.errors import PeerError, import_extra

T = TypeVar("T")

ATTEMPTS = 3
CLUSTER_WAIT_S = 30

_DIED = "every worker that tried it died. If they ran out of memory, lower --block-size."


class Workers(Protocol):
    count: int

    def call(self, function: Callable[..., T], *arguments: object) -> T:
        """Wait for a result. If a worker dies the call is made again, so it must be safe to repeat."""

    def close(self) -> None:
        """Stop, failing the calls in progress."""


def _die_with_parent() -> None:
    """Even in mid-call: the parent's lock has gone, so another backfill may be using the scratch space."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _serve(pipe: Connection[Any, Any]) -> None:
    Thread(target=_die_with_parent, daemon=True).start()
    with suppress(EOFError, ConnectionError):
        while True:
            function, arguments = pipe.recv()
            pipe.send(function(*arguments))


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
                    result: T = worker.pipe.recv()
                    return result
                with self._lock:
                    if self._is_closed:
                        raise PeerError("the workers were stopped.")
                    worker.stop()
                    self._workers[slot] = _LocalWorker()
            raise PeerError(_DIED)
        finally:
            self._idle.put(slot)

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
            for worker in self._workers:
                worker.stop()


class ClusterWorkers:
    """The scheduler itself moves a dead worker's calls to another."""

    def __init__(self, address: str) -> None:
        self._dask = import_extra("distributed", "cluster")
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

    def call(self, function: Callable[..., T], *arguments: object) -> T:
        try:
            result: T = self._client.submit(function, *arguments, pure=False).result()
        except self._dask.KilledWorker:
            raise PeerError(_DIED) from None
        except Exception as error:
            raise PeerError(
                f"the cluster failed: {type(error).__name__}: {error}. Its workers need this version of "
                "Retick, and the logs and the HDB at the same paths."
            ) from error
        return result

    def close(self) -> None:
        self._client.close()
