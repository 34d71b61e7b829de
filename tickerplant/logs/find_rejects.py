"""Finding and counting the logs of refused updates: `retick$/<daily log>*.rejects`."""

from collections.abc import Iterable, Mapping
from pathlib import Path

from tickcore.errors import DataError
from tickcore.log.read.reader import LogReader
from tickcore.system.fs import PRIVATE_FOLDER

SEEN = ".seen.rejects"
"""Ends the name of one that no longer fails the health check."""

ANY_DATE = "[0-9][0-9][0-9][0-9].[0-9][0-9].[0-9][0-9]"


def reject_logs(daily_log: Path) -> list[Path]:
    return sorted((daily_log.parent / PRIVATE_FOLDER).glob(f"{daily_log.name}*.rejects"))


def unseen_reject_logs(folder: Path, log_name: str) -> list[Path]:
    return [path for path in reject_logs(folder / f"{log_name}{ANY_DATE}") if not path.name.endswith(SEEN)]


def count_records(path: Path) -> int:
    """A power cut may have left it without even a header."""
    reader = LogReader({}, tables=())
    try:
        return sum(block.record_count for block in reader.blocks(path))
    except DataError:
        return 0


def describe_counts(counts: Mapping[Path, int]) -> str | None:
    if not (paths := [path for path, count in counts.items() if count]):
        return None
    others = f" and {len(paths) - 1:,} more reject logs" * (len(paths) > 1)
    return f"{sum(counts.values()):,} async updates were refused, and are kept in {paths[-1]}{others}"


def describe_refusals(paths: Iterable[Path]) -> str | None:
    return describe_counts({path: count_records(path) for path in paths})
