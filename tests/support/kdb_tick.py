"""A stand-in for kdb+tick's tick.q, with aiokdb doing all its encoding and its protocol."""

import asyncio
import datetime
import threading
from functools import partial

from aiokdb import MessageType, TypeEnum, b9, kf, ki, kj, kk, krr, ks, xd, xt
from aiokdb.extras import ktnf, ktni, ktns
from aiokdb.server import ServerContext, handle_connection

_NULL_LONG = -(1 << 63)


def _retyped(atom, qtype):
    """aiokdb has no constructors for most temporal atoms."""
    atom.t = -qtype
    return atom


def _date(day):
    return _retyped(ki((day - datetime.date(2000, 1, 1)).days), TypeEnum.KD)


def _columns(sizes, sym):
    sizes = list(sizes)
    prices = ktnf(TypeEnum.KF, *(size / 2 for size in sizes))
    return kk(ktni(TypeEnum.KN, *sizes), ktns(*[sym] * len(sizes)), prices, ktni(TypeEnum.KJ, *sizes))


def _table(columns):
    return xt(xd(ktns("time", "sym", "price", "size"), columns))


class KdbTickerplant(ServerContext):
    """Has one table, `trade`, as in tests.support.tickerplant. Enter it to serve, from a thread."""

    def __init__(self, folder, day=datetime.date(2024, 1, 2), keeps_log=True):
        super().__init__()
        self.folder, self.day, self.keeps_log = folder, day, keeps_log
        self.subscribers = []
        self.is_reachable = True
        folder.mkdir(parents=True, exist_ok=True)
        self._open_log()

    def _open_log(self):
        self.log, self.count = self.folder / f"sym{self.day:%Y.%m.%d}", 0
        self.log.write_bytes(b"\xff\x01\0\0\0\0\0\0")

    def __enter__(self):
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._loop.run_forever, daemon=True).start()
        listening = asyncio.start_server(self._accept, "127.0.0.1", 0)
        self._server = asyncio.run_coroutine_threadsafe(listening, self._loop).result()
        self.port = self._server.sockets[0].getsockname()[1]
        return self

    def __exit__(self, *_):
        self.drop_links()
        self._on_loop(self._server.close)
        self._loop.call_soon_threadsafe(self._loop.stop)

    async def _accept(self, reader, writer):
        await handle_connection(self, reader, writer)

    def _on_loop(self, work):
        async def run():
            work()

        asyncio.run_coroutine_threadsafe(run(), self._loop).result()

    async def on_sync_request(self, cmd, dotzw):
        text = cmd.aS() if cmd.t == TypeEnum.KC else cmd.kK()[0].aS()
        if not self.is_reachable:
            dotzw.close()
        elif text == ".u.d":
            return _date(self.day)
        elif text == "(.u.sub[`;`];`.u `i`L)":
            self.subscribers.append(dotzw)
            position = (
                kk(kj(self.count), ks(f":{self.log}")) if self.keeps_log else kk(kj(_NULL_LONG), ks(""))
            )
            return kk(kk(kk(ks("trade"), _table(_columns([], "")))), position)
        return krr(text)

    def _push(self, message):
        for subscriber in self.subscribers:
            subscriber.write(message, MessageType.ASYNC)

    def _update(self, logged, pushed):
        with self.log.open("ab") as log:
            log.write(b9(kk(ks("upd"), ks("trade"), logged))[8:])
        self.count += 1
        self._push(kk(ks("upd"), ks("trade"), _table(pushed)))

    def publish(self, sizes, sym="A"):
        """As tick.q does, logs a lone row as atoms and pushes a table."""
        sizes = list(sizes)
        row = kk(_retyped(kj(sizes[0]), TypeEnum.KN), ks(sym), kf(sizes[0] / 2), kj(sizes[0]))
        columns = _columns(sizes, sym)
        self._on_loop(partial(self._update, row if len(sizes) == 1 else columns, columns))

    def publish_symbol_for_price(self):
        columns = kk(ktni(TypeEnum.KN, 0), ktns("A"), ktns("oops"), ktni(TypeEnum.KJ, 0))
        self._on_loop(partial(self._update, columns, columns))

    def end_day(self):
        def end():
            self._push(kk(ks(".u.end"), _date(self.day)))
            self.day += datetime.timedelta(days=1)
            self._open_log()

        self._on_loop(end)

    def drop_links(self):
        """Hang up on the subscribers, and on any that come until `is_reachable` is set again."""

        def drop():
            self.is_reachable = False
            while self.subscribers:
                self.subscribers.pop().close()

        self._on_loop(drop)
