"""The calls that the RDB, the intraday HDB and the HDB all answer."""

from __future__ import annotations

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias

from tickcore.ipc.auth.users import Right
from tickcore.ipc.server.connection import Connection
from tickcore.ipc.server.replies import Result
from tickcore.protocol.coverage import HOLDINGS, QUERY, Coverage, RowRange, read_cut
from tickcore.q.values import Value
from tickcore.service.process import Service
from tickquery.budget import Budget
from tickquery.engine import evaluate
from tickquery.server.runner import QueryParameters, QueryRunner
from tickquery.source import Database

Reader: TypeAlias = Callable[[Database], Value]


class Tier(ABC):
    @abstractmethod
    def coverage(self) -> Coverage:
        """Every row that was acknowledged before this call is in one tier's holdings. It may block."""

    def await_rows(self, cut: Sequence[RowRange] | None, budget: Budget) -> None:  # noqa: B027
        """Wait for the rows of `cut`, or for all that have been acknowledged, if some are on their way."""

    @abstractmethod
    def table_names(self) -> Iterable[str]: ...

    @abstractmethod
    def status(self) -> dict[str, Any]: ...

    @abstractmethod
    def read(self, reader: Reader, cut: Sequence[RowRange] | None) -> Value:
        """Show `reader` everything, or exactly the parts in `cut`, by date. Any thread may call this."""


def tier_service(template: str, parameters: QueryParameters, tier: Tier) -> Service:
    runner = QueryRunner(parameters)
    service = Service(template, parameters, lambda: tier.status() | runner.status())

    def coverage(known_version: object) -> dict[str, Any] | None:
        current = tier.coverage()
        return None if current.version == known_version else current.to_json()

    def query(connection: Connection, request: Value, cut: Value | None = None) -> Result:
        def work(budget: Budget) -> Value:
            parts = None if cut is None else read_cut(cut)
            tier.await_rows(parts, budget)
            return tier.read(lambda tables: evaluate(request, tables, budget), parts)

        return runner.submit(connection, work)

    service.calls.add_json(
        HOLDINGS, Right.SUBSCRIBE, lambda _, known=None: asyncio.to_thread(coverage, known)
    )
    service.calls.add(QUERY, Right.SUBSCRIBE, lambda link, cut, request: query(link, request, cut))
    service.calls.fall_back(Right.SUBSCRIBE, query, "q-sql", tier.table_names)
    return service
