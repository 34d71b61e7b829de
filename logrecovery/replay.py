"""Replays logs into sorted runs."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hdb.manifest import SourceLog
from logrecovery.account import Account
from logrecovery.days import Log
from logrecovery.domain import Domain
from logrecovery.overlap import overlap
from logrecovery.parameters import DEFAULT_REPLAY, DEFAULT_UPDATE, RecoveryParameters
from logrecovery.progress import Advance
from logrecovery.runs import TableRuns
from logrecovery.selection import Selection
from tickcore.analytics import load_analytic
from tickcore.fs import FileSystem
from tickcore.log.aside import AsideFolder
from tickcore.log.blocks import Block
from tickcore.log.findings import Kind
from tickcore.log.fitting import Columns
from tickcore.log.reader import LogReader
from tickcore.log.sources import FileSource, LogSource, digest_of
from tickcore.schema import Schema
from tickcore.speedometer import Speedometer

if TYPE_CHECKING:
    from logrecovery.hooks import Hook

HOOK_BATCH_ROWS = 65_536
"""What a hook sees must not depend on `blockSize`, so its batches are cut by this instead."""

_THROTTLED_ROW_BYTES = 64


@dataclass(frozen=True)
class Analytics:
    replay_log: Callable[..., Any]
    update: Callable[..., Any] | None

    @classmethod
    def load(cls, parameters: RecoveryParameters) -> Analytics:
        replay_log = load_analytic(
            parameters.log_replay_funct, {DEFAULT_REPLAY: lambda log, replay: replay()}
        )
        update = load_analytic(parameters.log_msg_funct, {DEFAULT_UPDATE: lambda table, batch: batch})
        return cls(replay_log, None if parameters.log_msg_funct == DEFAULT_UPDATE else update)


@dataclass
class Gauges:
    meter: Speedometer
    advance: Advance
    counts_text: bool

    def count(self, block: Block) -> Block:
        self.advance(block.stored_bytes)
        if self.counts_text:
            for name in block.columns:
                self.meter.add_table(block.table(name))
        else:
            self.meter.add(block.byte_count, block.record_count)
        return block


class Replay:
    """One pass over some logs. `keeps` says which tables go to runs; `passed_over` has logs with others."""

    def __init__(
        self,
        parameters: RecoveryParameters,
        analytics: Analytics,
        schema: Schema,
        scratch: Path,
        keeps: Callable[[str], bool],
        fs: FileSystem,
    ) -> None:
        self.tables: dict[str, TableRuns] = {}
        self.passed_over: set[Log] = set()
        self.skipped: list[str] = []
        self._parameters = parameters
        self._analytics = analytics
        self._scratch = scratch
        self._keeps = keeps
        self._fs = fs
        self._selection = Selection(parameters)
        self._aside = AsideFolder(scratch / "aside", fs)
        self._reader = LogReader(
            schema,
            tables=self._selection.decoded,
            syms=self._selection.sym_bytes,
            functions=parameters.update_function_list,
            adopt=self._selection.adopts,
            block_rows=HOOK_BATCH_ROWS if analytics.update else _block_rows(parameters),
            aside=self._aside,
        )
        self._hook: Hook | None = None
        if analytics.update:
            from logrecovery import hooks  # It loads pyarrow.

            self._hook = hooks.Hook(analytics.update, self._reader.schema, self._selection)
        self._domain = Domain((self._hook or self._reader).names)

    @property
    def schema(self) -> Schema:
        return (self._hook or self._reader).schema

    @property
    def aside_paths(self) -> list[Path]:
        return list(self._aside.paths)

    def runs_of(self, table: str) -> TableRuns:
        if table not in self.tables:
            stem = self._scratch / str(len(self.tables))
            self.tables[table] = TableRuns(self.schema[table], self._domain, stem, self._fs)
        return self.tables[table]

    def read(self, logs: Sequence[Log], gauges: Gauges) -> Account:
        with closing(self._aside):
            sources = [self._read_log(log, gauges) for log in logs]
        account = Account.of(self._reader, sources)
        if self._hook:
            account.thinned |= self._hook.thinned
        if self.skipped:
            account.thinned |= self.schema.keys()
        return account

    def _read_log(self, log: Log, gauges: Gauges) -> SourceLog:
        size_bytes = log.source.size_bytes()
        digests: list[str] = []
        failures: list[BaseException] = []

        def replay(other: str | Path | None = None) -> None:
            if failures:
                raise failures[0]
            counts = self._reader.counts
            try:
                source = log.source if other is None else FileSource(Path(other))
                digests.append(self._replay_source(log, source, gauges))
            except BaseException as error:
                # Rows that were read cannot be taken back, so logReplayFunct may not carry on after them.
                if self._reader.counts != counts:
                    failures.append(error)
                raise

        self._analytics.replay_log(Path(log.source.name), replay)
        if failures:
            raise failures[0]
        if not digests:
            self.skipped.append(log.name)
        return SourceLog(log.name, size_bytes, digests[-1] if digests else digest_of(log.source, 0))

    def _replay_source(self, log: Log, source: LogSource, gauges: Gauges) -> str:
        """Gives the digest of what was read."""
        earlier_findings = len(self._reader.findings)
        blocks = map(gauges.count, self._reader.blocks(source, ordered=self._hook is not None))
        if self._hook:
            for tables in self._hook.blocks(blocks, self._parameters.block_size):
                self._flush(log, tables)
        else:
            overlap(blocks, lambda block: self._flush(log, block.columns))
        # A tickerplant cuts a torn tail off when it restarts, and the log is still the same log.
        findings = self._reader.findings[earlier_findings:]
        torn = [finding.start_bytes for finding in findings if finding.kind is Kind.TORN_TAIL]
        return digest_of(source, min(torn)) if torn else self._reader.logs[-1].digest

    def _flush(self, log: Log, block: Mapping[str, Columns]) -> None:
        for name, columns in block.items():
            if self._keeps(name):
                self.runs_of(name).flush(columns)
            else:
                self.passed_over.add(log)


def _block_rows(parameters: RecoveryParameters) -> int:
    """Under a speed limit a block is about a second's worth, so that reading is steady, not in bursts."""
    if not parameters.speed_limit:
        return parameters.block_size
    return min(parameters.block_size, parameters.speed_limit // _THROTTLED_ROW_BYTES + 1)
