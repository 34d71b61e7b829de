"""Logging a chunk whose tables may go to different logs, and publishing it in the order in which it came."""

from collections.abc import Mapping

from tickcore.q.values import Table
from tickerplant.commit_loop import CommitLoop
from tickerplant.ingest._chunks import Chunk


class Append:
    """A job for the pipeline. `changes` are the chunk's rows for windows, resolved but not applied.

    One log may take its part and the next refuse. The part that was logged is then published alone, since
    subscribers must be able to reach the end of the logs, and calling the job again logs only the rest.
    """

    def __init__(
        self, commit_loop: CommitLoop, chunk: Chunk, changes: Mapping[str, Table] | None = None
    ) -> None:
        self._commit_loop, self._chunk, self._changes = commit_loop, chunk, changes or {}
        self.unlogged = chunk.by_log()

    def __call__(self) -> None:
        core, logged = self._commit_loop.core, []
        try:
            while self.unlogged:
                logged.append(core.append(self.unlogged[0]))
                for table in self._changes.keys() & self.unlogged.pop(0).row_counts.keys():
                    core.windows[table].replay(self._changes[table])
        finally:
            if logged:
                is_whole = sum(part.record_count for part in logged) == self._chunk.record_count
                self._commit_loop.publish([self._chunk] if is_whole else logged)
