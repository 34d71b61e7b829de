"""The real tickerplant and its real clients on one thread: the server runs whenever a client waits for it."""

import asyncio
import selectors
import socket
from contextlib import ExitStack, contextmanager, suppress
from random import Random
from unittest.mock import patch

from tests.powercut.disk import SimulatedDisk, Stopped
from tests.support.clock import FakeClock
from tests.support.tickerplant import tickerplant_parameters
from tickcore.errors import RetickError
from tickcore.ipc.address import Address
from tickcore.ipc.client import Client
from tickcore.ipc.handshake import Greeting
from tickerplant.process import Tickerplant, open_core

ADDRESS = Address("simulated", 1)
_PATIENCE_S = 20


class _Selector(selectors.DefaultSelector):
    """Never waits: time jumps to the next timer."""

    now_s = 0.0

    def select(self, timeout=None):
        if not (ready := super().select(0)):
            self.now_s += timeout
        return ready


class SimulatedLoop(asyncio.SelectorEventLoop):
    """A thread's work is done in one piece after a seeded delay, and is heard of after another."""

    def __init__(self, dice):
        self._dice, self._timekeeper = dice, _Selector()
        super().__init__(self._timekeeper)

    def time(self):
        return self._timekeeper.now_s

    def add_signal_handler(self, *_):
        pass

    def call_exception_handler(self, context):
        """Tasks that a crash cuts off are no news."""

    def run_in_executor(self, _, work, *arguments):
        future = self.create_future()

        def run():
            try:
                settle, outcome = future.set_result, work(*arguments)
            except Exception as error:
                settle, outcome = future.set_exception, error
            self.call_later(self._dice.random() / 200, lambda: future.done() or settle(outcome))

        self.call_later(self._dice.random() / 200, run)
        return future


class Machine:
    """One life of a tickerplant. After it, clients read what it had sent them, then find it gone."""

    def __init__(self, tp, loop):
        self.is_up = True
        self._loop, self._ends = loop, []
        self._tickerplant = loop.run_until_complete(_made(tp))
        self.service = self._tickerplant.service
        self._serving = loop.create_task(self._tickerplant.serve())
        self._serving.add_done_callback(lambda _: loop.stop())

    def run(self, duration_s, awaited=None):
        """Let the server work for so long, or until the socket `awaited` can be read."""
        if not self.is_up:
            return
        timer = self._loop.call_later(duration_s, self._loop.stop)
        if awaited:
            self._loop.add_reader(awaited, self._loop.stop)
        try:
            self._loop.run_forever()
            if self._serving.done():
                self._serving.result()
                self.halt()
        except (Stopped, RetickError, OSError):
            self.halt()
            raise
        finally:
            timer.cancel()
            if awaited:
                self._loop.remove_reader(awaited)

    def stop(self):
        self.service.stop()
        self.run(_PATIENCE_S)

    def halt(self):
        self.is_up = False
        for _, servers in self._ends:
            with suppress(OSError):
                servers.shutdown(socket.SHUT_RDWR)

    def connect(self, address=ADDRESS):
        clients, servers = socket.socketpair()
        self._ends.append((clients, servers))
        self._loop.create_task(self._loop.connect_accepted_socket(self.service.server._accept, servers))
        clients.sendall(Greeting("", "").to_bytes())
        self.run(_PATIENCE_S, clients)
        clients.recv(1)
        with patch("tickcore.ipc.client._connect", return_value=clients):
            return _Client(self, address)

    def close(self):
        self.halt()
        while asyncio.all_tasks(self._loop) or self.service.server.connections:
            for task in asyncio.all_tasks(self._loop):
                task.cancel()
            for connection in list(self.service.server.connections.values()):
                connection.abort("")
            self._loop.call_soon(self._loop.stop)
            with suppress(Stopped):
                self._loop.run_forever()
        for pair in self._ends:
            for end in pair:
                end.close()


async def _made(tp):
    return Tickerplant(tp)


class _Client(Client):
    def __init__(self, machine, address):
        super().__init__(address)
        self._machine = machine

    def _read(self, timeout_s):
        self._machine.run(_PATIENCE_S, self._socket)
        try:
            super()._read(0)
        except TimeoutError:
            raise AssertionError("the tickerplant has stopped answering") from None


@contextmanager
def running(parameters, fs, clock, dice):
    """Leaving the block kills it."""
    with ExitStack() as stack:
        tp = open_core(parameters, fs, clock)
        loop = SimulatedLoop(dice)
        stack.callback(loop.close)
        machine = Machine(tp, loop)
        stack.callback(machine.close)
        stack.callback(fs.stop)
        yield machine


def unlisted_parameters(folder, schema_text, **settings):
    """For a tickerplant that opens no port."""
    return tickerplant_parameters(folder, schema_text, **settings).model_copy(update={"port": None})


@contextmanager
def healthy_tickerplant(trial, schema_text):
    """One whose disk never fails."""
    logs = trial.folder / "healthy" / "logs"
    logs.mkdir(parents=True)
    disk, parameters = (
        SimulatedDisk(logs.parent),
        unlisted_parameters(trial.folder, schema_text, log_directory=logs),
    )
    try:
        with running(parameters, disk, FakeClock(), Random(trial.seed)) as machine:
            yield machine
    finally:
        disk.revive()
