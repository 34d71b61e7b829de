"""One meter and throttle for everything that moves rows. Any number of threads may share it."""

from __future__ import annotations

import logging
import re
import threading
from collections.abc import Callable
from typing import Annotated, Any, Self

import numpy as np
from pydantic import BeforeValidator, Field

from tickcore.config.parameters import Settings
from tickcore.q.qtypes import EPOCH_UNIX_NS, QType
from tickcore.q.values import Array, Column, Table, Vector
from tickcore.system.clock import SYSTEM_CLOCK, Clock

_log = logging.getLogger(__name__)

_BYTE_UNITS = ("b", "kb", "mb", "gb", "tb", "pb", "eb")


def _format_only(option: Any) -> Any:
    return option["format"] if isinstance(option, dict) and set(option) == {"format"} else option


class SpeedometerOptions(Settings):
    """These keep the Embulk plugin's spelling in files, underscores and all."""

    log_interval_seconds: int = Field(
        default=10,
        ge=0,
        alias="log_interval_seconds",
        description="Seconds between speedometer lines. With 0, only the first and last are written.",
    )
    speed_limit: int = Field(
        default=0,
        ge=0,
        alias="speed_limit",
        description="Bytes a second, for all threads together. 0 is no limit.",
    )
    delimiter: str = Field(
        default=",", description="Counted between columns. Setting it counts rows as text."
    )
    record_padding_size: int = Field(
        default=1,
        ge=0,
        alias="record_padding_size",
        description="Bytes added for each row, as for a line end. Setting it counts rows as text.",
    )
    column_options: dict[str, Annotated[str, BeforeValidator(_format_only)]] = Field(
        default={},
        alias="column_options",
        description="Maps timestamp columns to strftime formats. Setting it counts rows as text.",
    )
    label: str = Field(default="", description="Text that begins each speedometer line.")

    @property
    def counts_text(self) -> bool:
        """Whether rows are to be measured by their size as text, in place of their real bytes."""
        return bool(self.model_fields_set & {"delimiter", "record_padding_size", "column_options"})


def format_bytes(byte_count: int) -> str:
    power = min((len(str(byte_count)) - 1) // 3, len(_BYTE_UNITS) - 1)
    unit = 1000**power
    if byte_count >= 100 * unit:
        return f"{byte_count // unit}{_BYTE_UNITS[power]}"
    tenths = (byte_count * 20 + unit) // (2 * unit)
    return f"{tenths // 10}.{tenths % 10}{_BYTE_UNITS[power]}"


def format_duration(elapsed_ms: int) -> str:
    seconds, days = elapsed_ms // 1000, elapsed_ms // 86_400_000
    if seconds < 10:
        return f"{seconds}.{elapsed_ms % 1000 // 10:02}"
    if seconds < 60:
        return f"{seconds}.{elapsed_ms % 1000 // 100}"
    if seconds < 3600:
        return f"{seconds // 60}:{seconds % 60:02}"
    if not days:
        return f"{seconds // 3600}:{seconds // 60 % 60:02}:{seconds % 60:02}"
    return f"{days}.{seconds % 86_400 // 8640} days" if days < 10 else f"{days} days"


_DIRECTIVE = re.compile(r"%([-0^#_]*)([1-9][0-9]{0,5})?(?:(:{0,3}z)|(E[cCxXyY]|O[deHkIlmMSuUVwWy]|.))")
"""Flags, a width, then a zone or a letter. An E or O before the letter changes nothing."""

_COMPOSITES = {
    "c": "%a %b %e %H:%M:%S %Y",
    "+": "%a %b %e %H:%M:%S %Z %Y",
    "D": "%m/%d/%y",
    "x": "%m/%d/%y",
    "F": "%Y-%m-%d",
    "v": "%e-%b-%Y",
    "T": "%H:%M:%S",
    "X": "%H:%M:%S",
    "R": "%H:%M",
    "r": "%I:%M:%S %p",
}
_WORD_LENGTHS = dict.fromkeys("abhZ", 3) | dict.fromkeys("pP", 2) | dict.fromkeys("nt%", 1)
_WEEKDAY_LENGTHS: Array = np.array([6, 6, 7, 9, 8, 6, 8])
_MONTH_LENGTHS: Array = np.array([7, 8, 5, 5, 3, 4, 4, 6, 9, 7, 8, 8])
_FRACTION_DIGITS = {"L": 3, "N": 9}
_PADDED_DIGITS = (
    dict.fromkeys("CygmdeHkIlMSUWV", 2) | dict.fromkeys("YG", 4) | dict.fromkeys("uw", 1) | {"j": 3}
)
_ZONE_LENGTHS = {"z": len("+0000"), ":z": len("+00:00"), "::z": len("+00:00:00"), ":::z": len("+00")}
_POWERS_OF_TEN = 10 ** np.arange(1, 19)


def _date_number(letter: str, unix_ms: Array) -> Array:
    """The number that a strftime directive stands for, in UTC."""
    days, seconds = np.divmod(unix_ms // 1000, 86_400)
    if letter in "VGg":  # An ISO week is in the year of its Thursday.
        days += 3 - (days + 3) % 7
    months, years = (days.astype("M8[D]").astype(f"M8[{unit}]") for unit in "MY")
    weekday, year_day = (days + 4) % 7, days - years.astype("M8[D]").view(np.int64)
    year = years.view(np.int64) + 1970
    numbers: dict[str, Array] = {
        "Q": unix_ms,
        "s": unix_ms // 1000,
        "YG": year,
        "C": year // 100,
        "yg": year % 100,
        "m": months.view(np.int64) % 12 + 1,
        "de": days - months.astype("M8[D]").view(np.int64) + 1,
        "j": year_day + 1,
        "w": weekday,
        "u": (weekday + 6) % 7 + 1,
        "U": (year_day + 7 - weekday) // 7,
        "W": (year_day + 7 - (weekday + 6) % 7) // 7,
        "V": year_day // 7 + 1,
        "Hk": seconds // 3600,
        "Il": (seconds // 3600 + 11) % 12 + 1,
        "M": seconds // 60 % 60,
        "S": seconds % 60,
    }
    return next(number for letters, number in numbers.items() if letter in letters)


def _directive_lengths(found: re.Match[str], unix_ms: Array) -> Array | int:
    flags, width, name = found[1], int(found[2] or 0), found[3] or found[4][-1]
    if name in _FRACTION_DIGITS:
        return width or _FRACTION_DIGITS[name]
    if name in _ZONE_LENGTHS:
        return max(width, _ZONE_LENGTHS[name])
    least = 0 if "-" in flags else width or _PADDED_DIGITS.get(name, 0)
    if name in _COMPOSITES:
        return np.maximum(width, strftime_lengths(_COMPOSITES[name], unix_ms))
    if name in _WORD_LENGTHS:
        return max(least, _WORD_LENGTHS[name])
    if name == "A":
        return np.maximum(least, _WEEKDAY_LENGTHS).take(_date_number("w", unix_ms))
    if name == "B":
        return np.maximum(least, _MONTH_LENGTHS).take(_date_number("m", unix_ms) - 1)
    if name in _PADDED_DIGITS and least >= _PADDED_DIGITS[name]:
        return least
    if name in _PADDED_DIGITS or name in "sQ":
        numbers = _date_number(name, unix_ms)
        return np.maximum(least, _POWERS_OF_TEN.searchsorted(np.abs(numbers), "right") + 1 + (numbers < 0))
    return len(found[0].encode())


def strftime_lengths(mask: str, unix_ms: Array) -> Array:
    """The bytes that Ruby's strftime, whose formats the Embulk plugin takes, gives for each time in UTC."""
    lengths = np.full(len(unix_ms), len(_DIRECTIVE.sub("", mask).encode()))
    for found in _DIRECTIVE.finditer(mask):
        lengths += _directive_lengths(found, unix_ms)
    return lengths


def _text_size(column: Column, mask: str | None) -> int:
    from tickcore.text.size import text_size  # Loads Arrow, which counting real bytes does not need.

    if mask is None or not isinstance(column, Vector) or column.qtype is not QType.TIMESTAMP:
        return text_size(column)
    present = column.data[column.data != QType.TIMESTAMP.null]
    return int(strftime_lengths(mask, present // 10**6 + EPOCH_UNIX_NS // 10**6).sum())


class Speedometer:
    """Enter it once in each thread that counts. It writes a line of zeros first and the averages last."""

    def __init__(
        self,
        options: SpeedometerOptions,
        emit: Callable[[str], object] = _log.info,
        clock: Clock = SYSTEM_CLOCK,
    ) -> None:
        self.options = options
        self.byte_count = 0
        self.record_count = 0
        self._emit = emit
        self._clock = clock
        self._lock = threading.Lock()
        self._active = 0
        self._started_s = self._free_at_s = clock.monotonic_s()
        self._last_line = (self._started_s, 0, 0)

    def __enter__(self) -> Self:
        with self._lock:
            if not self._active:
                self._write_line(self._last_line)
            self._active += 1
        return self

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._active -= 1
            if not self._active:
                self._write_line((self._started_s, 0, 0))

    def add(self, byte_count: int, record_count: int) -> None:
        """Count work that is done, and wait for as long as the speed limit asks."""
        if limit := self.options.speed_limit:
            with self._lock:
                now_s = self._clock.monotonic_s()
                # An idle spell earns at most a second's burst.
                self._free_at_s = max(self._free_at_s, now_s - 1) + byte_count / limit
                wait_s = self._free_at_s - now_s
            if wait_s > 0:
                self._clock.sleep(wait_s)
        with self._lock:
            self.byte_count += byte_count
            self.record_count += record_count
            if 0 < self.options.log_interval_seconds <= self._clock.monotonic_s() - self._last_line[0]:
                self._write_line(self._last_line)

    def add_table(self, table: Table) -> None:
        """Count rows by their size as text."""
        options = self.options
        between = len(options.delimiter.encode()) * max(len(table.columns) - 1, 0)
        values = sum(
            _text_size(column, options.column_options.get(name)) for name, column in table.columns.items()
        )
        self.add(values + len(table) * (between + options.record_padding_size), len(table))

    def _write_line(self, since: tuple[float, int, int]) -> None:
        """Totals are from the start; speeds are from `since`, a time and the two counts at that time."""
        now_s = self._clock.monotonic_s()
        span_s = max(now_s - since[0], 1e-9)
        label = f"label: {self.options.label}, " if self.options.label else ""
        self._emit(
            f"{{{label}active: {self._active}, total: {format_bytes(self.byte_count)}, "
            f"sec: {format_duration(int((now_s - self._started_s) * 1000))}, "
            f"speed: {format_bytes(int((self.byte_count - since[1]) / span_s))}/s, "
            f"records: {self.record_count:,}, "
            f"record-speed: {int((self.record_count - since[2]) / span_s):,}/s}}"
        )
        self._last_line = (now_s, self.byte_count, self.record_count)
