"""The loader's settings that come from the command line. The rest are in its XML file: see `config`."""

import datetime
from dataclasses import dataclass, field

from tickesp.iqloader.lines import Delimiters


@dataclass(frozen=True)
class Options:
    follows: bool = False
    interval_s: float = 1.0
    keeps_history: bool = False
    """Updates are archived as inserts, and deletes are ignored."""
    first_day: datetime.date | None = None
    batch_rows: int = 1000
    buffer_rows: int = 8000
    wait_s: float = 30.0
    precision: int | None = None
    delimiters: Delimiters = field(default_factory=Delimiters)
