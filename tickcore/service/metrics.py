"""A process's status over HTTP: `/metrics` for Prometheus, and `/health`."""

import asyncio
import base64
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from http import HTTPStatus
from typing import Any

from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, InfoMetricFamily, Metric
from prometheus_client.registry import Collector

from tickcore.ipc.address import Address
from tickcore.ipc.auth.accounts import objection_to
from tickcore.ipc.auth.users import Right
from tickcore.ipc.server.listener import HANDSHAKE_S, Server, listen_error
from tickcore.q.values import to_name

MAX_SCRAPERS = 32
_MAX_REQUEST_BYTES = 16_384
_REQUEST = re.compile(rb"GET (/\w*)\S* HTTP/1\.[01]\r\n")
_BASIC = re.compile(rb"\r\nauthorization: *basic +((?:[a-z0-9+/]{4})*(?:[a-z0-9+/]{2}[a-z0-9+/=]=)?)\r", re.I)
_NOT_MEASURES = ("pid", "port")


class _StatusCollector(Collector):
    def __init__(self, status: dict[str, Any]) -> None:
        self._status = status

    def collect(self) -> Iterator[Metric]:
        identity = {key: self._status[key] for key in ("template", "name")}
        yield InfoMetricFamily("retick_process", "Which process this is.", identity)
        yield GaugeMetricFamily("retick_problems", "0 when healthy.", len(self._status["problems"]))
        for key, value in self._status.items():
            samples = (
                {(table,): each for table, each in value.items()} if isinstance(value, dict) else {(): value}
            )
            numbers = {labels: each for labels, each in samples.items() if isinstance(each, int | float)}
            if numbers and key not in _NOT_MEASURES:
                name = "retick_" + re.sub("(?=[A-Z])", "_", key).lower()
                kind = CounterMetricFamily if key.endswith("_total") else GaugeMetricFamily
                family = kind(name, f"`{key}` of the status.", labels=["table"] * isinstance(value, dict))
                for labels, number in numbers.items():
                    family.add_metric(labels, number)
                yield family


class MetricsServer:
    """Shares the IPC server's users and certificate. A stuck event loop fails the health check."""

    def __init__(self, server: Server, status: Callable[[], dict[str, Any]]) -> None:
        self._server = server
        self._status = status
        self._scraper_count = 0

    async def listen(self, host: str, port: int) -> asyncio.Server:
        try:
            return await asyncio.start_server(
                self._serve, host, port, ssl=self._server.tls, limit=_MAX_REQUEST_BYTES
            )
        except OSError as error:
            raise listen_error(Address(host, port), "metricsPort", error) from error

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._scraper_count += 1
        try:
            with suppress(OSError, EOFError, asyncio.LimitOverrunError):
                if self._scraper_count <= MAX_SCRAPERS:
                    objection = "" if self._server.users else objection_to(writer.get_extra_info("socket"))
                    async with asyncio.timeout(HANDSHAKE_S):
                        request = await reader.readuntil(b"\r\n\r\n")
                        writer.write(_response(*await self._answer(request, objection)))
                        await writer.drain()
        finally:
            self._scraper_count -= 1
            writer.close()

    async def _answer(self, request: bytes, objection: str) -> tuple[HTTPStatus, bytes]:
        path = found[1] if (found := _REQUEST.match(request)) else b""
        if path not in (b"/health", b"/metrics"):
            return HTTPStatus.NOT_FOUND, b"GET /metrics or /health\n"
        is_allowed = not objection and await self._is_allowed(request)
        if path == b"/metrics":
            if objection:
                self._server.warn(f"refused a request for /metrics: {objection}")
                return (
                    HTTPStatus.FORBIDDEN,
                    b"with no usersFile, only the server's account and root may ask\n",
                )
            if not is_allowed:
                return HTTPStatus.UNAUTHORIZED, b"log in as a user with the subscribe right\n"
            return HTTPStatus.OK, generate_latest(_StatusCollector(self._status()))
        if problems := self._status()["problems"]:
            text = "\n".join(problems) if is_allowed else "unhealthy"
            return HTTPStatus.SERVICE_UNAVAILABLE, f"{text}\n".encode(errors="replace")
        return HTTPStatus.OK, b"ok\n"

    async def _is_allowed(self, request: bytes) -> bool:
        if self._server.users is None:
            return True
        if (found := _BASIC.search(request)) is None:
            return False
        name, _, password = to_name(base64.b64decode(found[1])).partition(":")
        user = await asyncio.to_thread(self._server.users.with_password, name, password)
        return user is not None and Right.SUBSCRIBE in user.rights


def _response(status: HTTPStatus, body: bytes) -> bytes:
    challenge = 'WWW-Authenticate: Basic realm="retick"\r\n' if status is HTTPStatus.UNAUTHORIZED else ""
    return (
        f"HTTP/1.1 {status.value} {status.phrase}\r\nContent-Type: {CONTENT_TYPE_LATEST}\r\n"
        f"Content-Length: {len(body)}\r\nConnection: close\r\n{challenge}\r\n"
    ).encode() + body
