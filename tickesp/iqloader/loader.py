"""One run of the loader: opens the database and the spool, finds where each stream starts, and reports."""

import logging
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from functools import partial

from tickcore.errors import DataError, ExitCode, UsageError
from tickcore.protocol.events import TickerplantInfo
from tickcore.q.qtypes import date_name
from tickcore.q.schema import TableSchema
from tickcore.system.clock import SYSTEM_CLOCK, Clock
from tickcore.system.fs import DISK, FileSystem
from tickesp.iqloader.archiver import Archiver
from tickesp.iqloader.cells import LineFormatter
from tickesp.iqloader.collector import HISTORY, STATE, STREAM, Collector
from tickesp.iqloader.config import Config
from tickesp.iqloader.follower import StreamFollower, check_streams
from tickesp.iqloader.layout import Abilities, ArchiveLayout, fields_of
from tickesp.iqloader.options import Options
from tickesp.iqloader.spool import Spool, Verb
from tickesp.iqloader.targets.base import CHECKPOINTS, Target
from tickesp.iqloader.targets.duck import DuckDB
from tickesp.iqloader.targets.iq import SybaseIQ
from tickesp.iqloader.targets.odbc import Odbc
from tickesp.iqloader.targets.postgres import PostgreSQL
from tickesp.server import EspServer

logger = logging.getLogger(__name__)

_TARGETS: dict[str, type[DuckDB | PostgreSQL | Odbc]] = {
    "DuckDB": DuckDB,
    "PostgreSQL": PostgreSQL,
    "ODBC": Odbc,
    "SybaseIQ": SybaseIQ,
}


@dataclass(frozen=True)
class LoadReport:
    totals: dict[str, Counter[Verb]]
    """By table."""
    problems: list[str] = field(default_factory=list)

    @property
    def exit_code(self) -> ExitCode:
        return ExitCode.SET_ASIDE if self.problems else ExitCode.CLEAN

    def text(self) -> str:
        lines = [
            f"{table}: {rows[Verb.INSERT]:,} inserted, {rows[Verb.UPDATE]:,} updated, "
            f"{rows[Verb.DELETE]:,} deleted"
            for table, rows in self.totals.items()
        ]
        return "\n".join([*lines, *self.problems]) if lines or self.problems else "Nothing to archive."


@contextmanager
def _opened(
    config: Config, options: Options, fs: FileSystem, clock: Clock
) -> Iterator[tuple[Target, Spool, Archiver]]:
    target = _TARGETS[config.target.kind](config.target, options.batch_rows, fs)
    with closing(Spool(config.folder, fs)) as spool, closing(target):
        yield target, spool, Archiver(target, spool, clock)


def recover(
    config: Config, options: Options, fs: FileSystem = DISK, clock: Clock = SYSTEM_CLOCK
) -> LoadReport:
    """Archive what an interrupted run left in intermediate files."""
    with _opened(config, options, fs, clock) as (_, spool, archiver):
        if left_count := archiver.take_up_waiting():
            raise DataError(
                f"{left_count} loads in {spool.folder} are incomplete, or do not follow on from the "
                "database's checkpoints. Run without -R to fetch their rows again."
            )
        return LoadReport(archiver.totals)


def archive(
    config: Config,
    server: EspServer,
    options: Options,
    stop: threading.Event,
    fs: FileSystem = DISK,
    clock: Clock = SYSTEM_CLOCK,
) -> LoadReport:
    """Archive what there is, and with `options.follows` what comes, until `stop` is set."""
    tp = server.describe()
    check_streams(config.streams, tp.schema)
    with _opened(config, options, fs, clock) as (target, spool, archiver):
        if archiver.take_up_waiting():
            logger.warning("Some intermediate files cannot be used. Their rows will be fetched again.")
            for load in spool.waiting():
                spool.remove(load)
        layout_of = partial(_layout, config, options, target.abilities)
        formatter = LineFormatter(target.abilities, options.delimiters, options.precision)
        collector = Collector({}, spool, formatter, options, config.block_rows, archiver.submit)
        collector.layouts = {stream: layout_of(tp.schema[stream]) for stream in config.streams}
        owed = _find_starts(collector, target, tp, options)
        follower = StreamFollower(server, collector, archiver, layout_of, owed, options, stop, clock)
        archiver.start()
        try:
            collector.flush()
            follower.run()
        finally:
            archiver.finish()
        archiver.check()
    altered = [
        f"{count:,} values of {column} were beyond the database: text was escaped, or a date made infinite."
        for column, count in (+formatter.altered).items()
    ]
    return LoadReport(archiver.totals, follower.problems + altered)


def _layout(config: Config, options: Options, abilities: Abilities, table: TableSchema) -> ArchiveLayout:
    return ArchiveLayout(
        config.streams[table.name], fields_of(table, abilities, not options.keeps_history, config.keeps_ns)
    )


def _find_starts(collector: Collector, target: Target, tp: TickerplantInfo, options: Options) -> set[str]:
    """Give each stream its checkpoint, or a first one. Returns the windows that begin with their state."""
    stored, owed = target.checkpoints(), set()
    collector.epoch = tp.epoch
    for stream, layout in collector.layouts.items():
        mode = STREAM if not tp.schema[stream].key_count else HISTORY if options.keeps_history else STATE
        collector.modes[stream] = mode
        if checkpoint := stored.get(str(layout.destination)):
            if (checkpoint.stream, checkpoint.mode) != (stream, mode):
                raise UsageError(
                    f"the table {layout.destination} holds the {checkpoint.mode} of {checkpoint.stream}, "
                    f"not the {mode} of {stream}. Give -I as before, or name another table."
                )
            collector.checkpoints[stream] = checkpoint
            if mode == STATE and checkpoint.sequence < tp.days[min(tp.days)][stream]:
                owed.add(stream)
        elif mode == STATE and target.has_rows(layout):
            raise UsageError(
                f"the table {layout.destination} has rows but no entry in {CHECKPOINTS.destination}, and the "
                f"window {stream} would replace them. Empty it, or name another table."
            )
        elif mode == STATE or (mode == HISTORY and not options.first_day):
            owed.add(stream)
        else:
            collector.advance(stream, _first_sequence(tp, stream, options))
    return owed


def _first_sequence(tp: TickerplantInfo, stream: str, options: Options) -> int:
    wanted = options.first_day or tp.day
    if wanted > tp.day:
        raise UsageError(f"--from is after the tickerplant's trading day, {date_name(tp.day)}.")
    day = min(day for day in tp.days if day >= wanted)
    if wanted < day == min(tp.days) and tp.days[day][stream]:
        raise DataError(
            f"the logs before {date_name(day)} are gone. Give that date, or a later one, to --from."
        )
    return tp.days[day][stream]
