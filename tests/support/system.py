"""A whole system in this process, and a stand-in for a kdb+ HDB that is built on aiokdb."""

import asyncio
import threading
from contextlib import ExitStack, contextmanager
from functools import partial

from aiokdb import KException, kNil
from aiokdb.server import ServerContext, handle_connection

from hdb.parameters import HdbParameters, IntradayHdbParameters
from hdb.process import hdb_service
from rdb.parameters import RdbParameters
from rdb.process import Rdb
from tests.support.commands import wait_until
from tests.support.tickerplant import tickerplant_thread, trades
from tickcore.ipc.address import Address
from tickcore.ipc.client import Client
from tickcore.protocol.messages import END_DAY, ROLL, SERVICES, STATUS
from tickcore.q.values import string
from tickerplant.logstreamer.process import Streamer, StreamerParameters
from tickquery.gateway.parameters import GatewayParameters
from tickquery.gateway.process import Gateway


def ask(address, text):
    with Client(address) as client:
        return client.request(string(text))


def status(address):
    with Client(address) as client:
        return client.call_json(STATUS)


class System:
    """`addresses` has tp, rdb, ihdb, hdb and gw. The databases register under those names and classes."""

    def __init__(self, folder, tp):
        self.folder = folder
        self.tp = tp
        self.addresses = {"tp": tp.address}
        self._running = {}
        self._row_count = 0

    def start(self, name, kind=None):
        """A process that was stopped comes back on the same port."""
        port = self.addresses[name].port if name in self.addresses else 0
        kind = kind or name
        common = {"name": name, "port": port, "tickerplant": self.tp.address, "service_class": kind}
        self._running[name] = stack = ExitStack()
        self.addresses[name] = stack.enter_context(self._serving(kind, common)).address
        wait_until(lambda: name in self._registered(), f"{name} to register")
        if kind == "rdb":
            wait_until(lambda: status(self.addresses[name])["state"] == "live", "the RDB to catch up")

    def _serving(self, kind, common):
        if kind == "rdb":
            rdb = Rdb(RdbParameters.build(**common))
            return rdb.service.in_background(rdb.follow())
        if kind == "gw":
            gateway = Gateway(GatewayParameters.build(**common, **self._tiers()))
            return gateway.service.in_background(gateway.watch())
        common["schema_file"] = self.folder / "schema.q"
        if kind == "hdb":
            parameters = HdbParameters.build(**common, hdb_directory=self.folder / "hdb")
        else:
            parameters = IntradayHdbParameters.build(**common, intraday_directory=self.folder / "idb")
        return hdb_service(parameters).in_background()

    def _registered(self):
        return {entry.name for entry in self.tp.call_json(SERVICES) if entry.is_up}

    def _tiers(self):
        lists = {"rdb": "rdb_process_list", "hdb": "hdb_process_list", "ihdb": "intraday_hdb_process_list"}
        return {parameter: self.addresses[name] for name, parameter in lists.items()}

    def targets(self):
        """Log recovery's parameters for telling every process."""
        return self._tiers() | {"gw_process_list": self.addresses["gw"]}

    def stop(self, *names):
        for name in names or reversed(list(self._running)):
            self._running.pop(name).close()

    def publish(self, rows):
        """Publish trades, or that many more of them, and wait until the RDB has them."""
        if isinstance(rows, int):
            rows = trades(range(self._row_count, self._row_count + rows), ("B", "A"))
        self.tp.publish(rows)
        self._row_count += len(rows)
        self._await_rdb(lambda rdb: rdb["sequences"]["trade"] == self._row_count)

    def roll(self):
        self.tp.call_json(ROLL)

    def end_day(self):
        day = self.tp.call_json(END_DAY, True).day
        self._await_rdb(lambda rdb: rdb["day"] == day)

    def _await_rdb(self, condition):
        if "rdb" in self._running:
            wait_until(lambda: condition(status(self.addresses["rdb"])), "the RDB")

    def sizes(self, name):
        """The trades that one process serves."""
        return sorted(ask(self.addresses[name], "select size from trade")["size"].data.tolist())


@contextmanager
def system_thread(folder, clock):
    with tickerplant_thread(folder, clock=clock, intraday_tables=["trade"]) as tp:
        system = System(folder, tp)
        try:
            for name in ("hdb", "ihdb", "rdb", "gw"):
                system.start(name)
            yield system
        finally:
            system.stop()


@contextmanager
def streaming(site):
    """Gives the address of a log streamer. `reader` may read, with the password `hunter2`."""
    users = site.folder / "users"
    users.write_text("reader:hunter2:subscribe\nfeed:hunter2:publish\n")
    streamer = Streamer(StreamerParameters.build(port=0, log_directory=site.logs, users_file=users))
    with streamer.service.in_background() as service:
        yield service.address


class KdbTickHdb(ServerContext):
    """Runs `on_reload` when sent its `command`. Anything else is an error, as in a secured q."""

    def __init__(self, command, on_reload):
        super().__init__()
        self.requests = []
        self.address = None
        self._command = command
        self._on_reload = on_reload

    async def on_sync_request(self, request, _):
        text = request.aS() if request.t == 10 else request.kK()[0].aS()
        self.requests.append(text)
        if text != self._command:
            raise KException("access")
        self._on_reload()
        return kNil


@contextmanager
def kdb_tick_hdb(command="\\l .", on_reload=lambda: None):
    hdb, loop = KdbTickHdb(command, on_reload), asyncio.new_event_loop()
    server = loop.run_until_complete(asyncio.start_server(partial(handle_connection, hdb), "127.0.0.1", 0))
    hdb.address = Address("127.0.0.1", server.sockets[0].getsockname()[1])
    thread = threading.Thread(target=loop.run_forever, daemon=True)
    thread.start()
    try:
        yield hdb
    finally:
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        server.close()
        for task in asyncio.all_tasks(loop):
            task.cancel()
            loop.run_until_complete(asyncio.wait([task]))
        loop.close()
