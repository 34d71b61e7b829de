"""The calls that the RDB, the intraday HDB and the HDB all answer."""

from __future__ import annotations

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias

from tickcore.ipc.auth.users import Right
from tickcore.ipc.json_calls import from_json_text
from tickcore.ipc.server.connection import Connection
from tickcore.ipc.server.replies import Result
from tickcore.protocol.coverage import Coverage, Part
from tickcore.protocol.messages import COVERAGE, QUERY
from tickcore.q.values import Value
from tickcore.service.process import Service
from tickquery.budget import Budget
from tickquery.engine import evaluate
from tickquery.server.runner import QueryParameters, QueryRunner
from tickquery.source import Database

Reader: TypeAlias = Callable[[Database], Value]

_BAD_PARTS = f"{QUERY} cannot use its first argument"


class Tier(ABC):
    """One stage of a row's life, as a query sees it: the RDB, the intraday HDB or the HDB."""

    @abstractmethod
    def coverage(self) -> Coverage:
        """Every row that was acknowledged before this call is in some database's coverage. It may block."""

    def await_rows(self, parts: Sequence[Part] | None, budget: Budget) -> None:  # noqa: B027
        """Wait for the rows of `parts`, or for all that have been acknowledged, if some are on their way."""

    @abstractmethod
    def table_names(self) -> Iterable[str]: ...

    @abstractmethod
    def status(self) -> dict[str, Any]: ...

    @abstractmethod
    def read(self, reader: Reader, parts: Sequence[Part] | None) -> Value:
        """Show `reader` everything, or exactly these `parts`, by date. Any thread may call this."""


def tier_service(template: str, parameters: QueryParameters, tier: Tier) -> Service:
    runner = QueryRunner(parameters)
    service = Service(template, parameters, lambda: tier.status() | runner.status())

    def coverage(known_version: str | None) -> Coverage | None:
        current = tier.coverage()
        return None if current.version == known_version else current

    def query(connection: Connection, request: Value, parts_text: Value | None = None) -> Result:
        def work(budget: Budget) -> Value:
            parts = None if parts_text is None else from_json_text(parts_text, list[Part], _BAD_PARTS)
            tier.await_rows(parts, budget)
            return tier.read(lambda tables: evaluate(request, tables, budget), parts)

        return runner.submit(connection, work)

    service.calls.add_json(COVERAGE, Right.SUBSCRIBE, lambda _, known: asyncio.to_thread(coverage, known))
    service.calls.add(QUERY, Right.SUBSCRIBE, lambda link, parts, request: query(link, request, parts))
    service.calls.fall_back(Right.SUBSCRIBE, query, "q-sql", tier.table_names)
    return service
