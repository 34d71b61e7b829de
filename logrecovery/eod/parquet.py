"""Exports the partitions that a recovery has saved, for `parquetDirectory`."""

from pathlib import Path

from hdb.tools.export import export
from logrecovery.report import Report
from tickcore.errors import RetickError


def export_saved(report: Report, hdb: Path, out: Path) -> list[str]:
    """Gives what went wrong. The partitions are saved whatever happens here."""
    days = [day.date for day in report.days if day.tables and day.stage != "intraday"]
    try:
        problems = export(hdb, out, days).problems if days else []
    except (RetickError, OSError) as error:
        problems = [str(error)]
    return [f"parquetDirectory: {problem} (`retick hdb export` tries again)" for problem in problems]
