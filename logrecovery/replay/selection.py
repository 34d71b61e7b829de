"""Which tables and rows a recovery replays and saves."""

from __future__ import annotations

from logrecovery.parameters import DEFAULT_REPLAY, DEFAULT_UPDATE, RecoveryParameters
from tickcore.config.parameters import ALL_TABLES
from tickcore.q.values import from_name


class Selection:
    def __init__(self, parameters: RecoveryParameters) -> None:
        self.syms = tuple(sorted(set(parameters.filter_list)))
        self.has_hook = parameters.log_msg_funct != DEFAULT_UPDATE
        self._replayed = _names(parameters.replay_table_list)
        self._saved = _names(parameters.save_table_list)
        self._intraday = _names(parameters.intraday_table_list)
        self._adopts_all = parameters.schema_file is None or ALL_TABLES in parameters.save_table_list
        analytics = {"logMsgFunct": parameters.log_msg_funct, "logReplayFunct": parameters.log_replay_funct}
        self.hooks = {
            role: _identity(name)
            for role, name in analytics.items()
            if name not in (DEFAULT_UPDATE, DEFAULT_REPLAY)
        }

    @property
    def listed(self) -> frozenset[str]:
        return self._replayed | self._saved

    @property
    def decoded(self) -> frozenset[str] | None:
        """The tables to read from the logs, or None for all. A hook may need some that are not saved."""
        if self.has_hook or not self._saved:
            return self._replayed or None
        return self._saved & self._replayed if self._replayed else self._saved

    @property
    def adopts(self) -> bool:
        """Whether a table that the schema lacks is saved when its columns are named."""
        return self._adopts_all or bool(self._saved)

    def keeps(self, table: str) -> bool:
        """Whether rows for `table` are saved, if any come."""
        return table in self._saved or not self._saved

    def saves(self, table: str) -> bool:
        """Whether `table` is saved even when it has no rows."""
        return self.keeps(table) and (table in self._replayed or not self._replayed)

    def is_intraday(self, table: str) -> bool:
        return table in self._intraday or not self._intraday

    @property
    def sym_bytes(self) -> list[bytes]:
        return [from_name(sym) for sym in self.syms]


def _names(listed: tuple[str, ...]) -> frozenset[str]:
    return frozenset() if ALL_TABLES in listed else frozenset(listed)


def _identity(analytic: str) -> str:
    """An Analytic's name without its folder, which depends on where the command was run."""
    return analytic.rpartition("/")[2]
