"""What a recovery did, for people and for programs."""

from __future__ import annotations

import datetime
import errno
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Literal

from tickcore.errors import ExitCode, RetickError, describe_os_error
from tickcore.plural import counted
from tickcore.q.qtypes import date_name
from tickcore.system.versioned_json import StoredFormat
from tickcore.text.display import printable

REPORT = StoredFormat("retick-recovery-report", 1)

VERDICTS = {
    ExitCode.CLEAN: "clean",
    ExitCode.SET_ASIDE: "done, with problems",
    ExitCode.FAILED: "FAILED",
}


@dataclass
class TableReport:
    """`outcome` is saved, replaced, unchanged, untouched or appended. `rejected_count` is of records."""

    row_count: int
    outcome: str
    rejected_count: int = 0


@dataclass
class DayReport:
    """One date. An `error` means that nothing was saved, and a problem that something was not."""

    date: datetime.date
    stage: Literal["eod", "intraday", "join"] = "eod"
    logs: list[str] = field(default_factory=list)
    byte_count: int = 0
    record_count: int = 0
    tables: dict[str, TableReport] = field(default_factory=dict)
    findings: list[dict[str, Any]] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    kept_aside: list[str] = field(default_factory=list)
    error: str | None = None
    is_finished: bool = False
    folder: str | None = None
    step: str = ""
    timings_s: dict[str, float] = field(default_factory=dict)

    @property
    def exit_code(self) -> ExitCode:
        if self.error:
            return ExitCode.FAILED
        return ExitCode.SET_ASIDE if self.problems else ExitCode.CLEAN

    @property
    def is_written(self) -> bool:
        return self.folder is not None

    @contextmanager
    def timing(self, step: str) -> Iterator[None]:
        self.step, start = step, time.perf_counter()
        yield
        self.timings_s[step] = self.timings_s.get(step, 0.0) + time.perf_counter() - start

    def lines(self) -> Iterator[str]:
        place = f" -> {self.folder}" if self.folder else ""
        yield f"{date_name(self.date)}: {VERDICTS[self.exit_code]}{place}"
        if self.error:
            yield f"  {self.error}"
            return
        logs = self.logs[0] if len(self.logs) == 1 else f"{len(self.logs)} logs"
        yield f"  read {logs}: {counted(self.record_count, 'record')}, {self.byte_count:,} bytes"
        width = max(map(len, self.tables), default=0)
        for name, table in self.tables.items():
            rejects = f", {table.rejected_count:,} rejected" if table.rejected_count else ""
            yield f"  {name:<{width}} {table.row_count:>13,} rows  {table.outcome}{rejects}"
        for label, texts in (
            ("problem", self.problems),
            ("kept aside", self.kept_aside),
            ("note", self.notes),
        ):
            yield from (f"  {label}: {text}" for text in texts)
        steps = ", ".join(f"{step} {seconds:.2f}" for step, seconds in self.timings_s.items())
        yield f"  took {sum(self.timings_s.values()):.2f} s ({steps})"

    def to_json(self) -> dict[str, Any]:
        tables = {
            name: {"rows": table.row_count, "outcome": table.outcome, "rejectedRecords": table.rejected_count}
            for name, table in self.tables.items()
        }
        return {
            "date": date_name(self.date),
            "stage": self.stage,
            "exitCode": int(self.exit_code),
            "error": self.error,
            "finished": self.is_finished,
            "folder": self.folder,
            "logs": self.logs,
            "bytes": self.byte_count,
            "records": self.record_count,
            "tables": tables,
            "problems": self.problems,
            "findings": self.findings,
            "keptAside": self.kept_aside,
            "notes": self.notes,
            "seconds": {step: round(seconds, 3) for step, seconds in self.timings_s.items()},
        }


@contextmanager
def reporting(report: DayReport) -> Iterator[None]:
    """Makes a day's failure part of its report, so that other days go on."""
    try:
        yield
    except RetickError as error:
        report.error = str(error)
    except MemoryError:
        report.error = "out of memory. Lower --block-size (blockSize), and run this again."
    except OSError as error:
        remedy = "Free some space" if error.errno in (errno.ENOSPC, errno.EDQUOT) else "Put that right"
        report.error = f"{describe_os_error(error)}. {remedy}, and run this again."
    if report.error:
        report.error = f"{report.step or 'start'}: {report.error}"
        report.tables.clear()
        report.is_finished = False


@dataclass
class Report:
    days: list[DayReport] = field(default_factory=list)

    @property
    def exit_code(self) -> ExitCode:
        """The worst of the days': a failure outranks a problem."""
        codes = {day.exit_code for day in self.days}
        return next((code for code in (ExitCode.FAILED, ExitCode.SET_ASIDE) if code in codes), ExitCode.CLEAN)

    @property
    def is_written(self) -> bool:
        return any(day.is_written for day in self.days)

    def text(self) -> str:
        return "\n".join(printable(line) for day in self.days for line in day.lines())

    def to_json(self) -> dict[str, Any]:
        return REPORT.stamp({"exitCode": int(self.exit_code), "days": [day.to_json() for day in self.days]})
