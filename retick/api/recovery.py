"""`retick.recover`."""

from __future__ import annotations

import warnings
from collections.abc import Iterable
from typing import Any

from logrecovery.parameters import RecoveryParameters
from logrecovery.process import recover_once
from logrecovery.progress import no_bar
from logrecovery.report import DayReport
from logrecovery.service.job import Outcome
from retick.api.arguments import Day, PathLike, Paths, day_of, path_of, paths_of
from tickcore.errors import ExitCode
from tickcore.plural import counted
from tickcore.q.qtypes import date_name
from tickcore.text import html_page


class RecoveryReport:
    """True if the recovery was clean. `days` has a report for each date, with its `tables` and `error`."""

    def __init__(self, outcome: Outcome) -> None:
        self._outcome = outcome
        self.days: list[DayReport] = outcome.report.days
        self.exit_code = outcome.exit_code

    def __bool__(self) -> bool:
        return self.exit_code is ExitCode.CLEAN

    def __repr__(self) -> str:
        return self._outcome.text()

    def to_json(self) -> dict[str, Any]:
        return self._outcome.to_json()

    def _repr_html_(self) -> str:
        outcome = self._outcome
        rows = [
            (date_name(day.date), name, table.row_count, table.rejected_count, table.outcome)
            for day in self.days
            for name, table in day.tables.items()
        ]
        seconds = sum(sum(day.timings_s.values()) for day in self.days)
        read = f"{counted(sum(day.record_count for day in self.days), 'record')} in {seconds:.2f} s"
        unreached = outcome.reload.lines() if outcome.reload else ()
        return html_page.page(
            f"Recovery of {outcome.headline()}",
            read,
            html_page.grid(("date", "table", "rows", "rejected records", "outcome"), rows),
            html_page.listing(
                "Errors", [f"{date_name(day.date)}: {day.error}" for day in self.days if day.error]
            ),
            html_page.listing(
                "Problems", [*(text for day in self.days for text in day.problems), *outcome.problems]
            ),
            html_page.listing("Kept aside", [text for day in self.days for text in day.kept_aside]),
            html_page.listing("Notes", [*(text for day in self.days for text in day.notes), *unreached]),
        )


def recover(
    logs: Paths,
    hdb: PathLike,
    schema: PathLike | None = None,
    *,
    date: Day | None = None,
    tables: str | Iterable[str] = (),
    syms: str | Iterable[str] = (),
    replace: bool = False,
    **parameters: Any,
) -> RecoveryReport:
    """As `retick recover`. Any other parameter of DS_LOG_RECOVERY goes by its snake-case name: `block_size`.

    Each date stands or fails alone, so a failure is in the report and in a warning, and is not raised.
    """
    chosen = RecoveryParameters.build(
        log_file_list=paths_of(logs),
        hdb_directory=path_of(hdb),
        schema_file=path_of(schema) if schema else None,
        date=day_of(date) if date else None,
        replay_table_list=[tables] if isinstance(tables, str) else list(tables),
        filter_list=[syms] if isinstance(syms, str) else list(syms),
        replace=replace,
        **parameters,
    )
    report = RecoveryReport(recover_once(chosen, no_bar))
    if not report:
        warnings.warn(f"the recovery was not clean:\n{report!r}", stacklevel=2)
    return report
