import pytest

from logrecovery.parameters import RecoveryParameters
from logrecovery.service.watcher import Watcher
from tests.support.clock import FakeClock
from tests.support.mail import mail_server
from tests.support.recovery import Site
from tests.support.system import system_thread
from tickcore.system.fs import FileSystem


class OperatedSite(Site):
    def parameters(self, **values):
        defaults = {"hdb_directory": self.hdb, "schema_file": self.schema, "log_directory": self.logs}
        if values.get("mode") == "intraday":
            defaults["intraday_directory"] = self.idb
        return RecoveryParameters.build(**defaults | values)

    def watcher(self, clock=None, **values):
        """An intraday watcher of our own tickerplant's logs."""
        parameters = self.parameters(**{"mode": "intraday", "schema_file": None} | values)
        return Watcher(parameters, clock or FakeClock())


@pytest.fixture
def site(tmp_path, monkeypatch):
    # Syncing a whole file system would wait for everything else that the machine is writing.
    monkeypatch.setattr(FileSystem, "sync_everything", lambda self, path: None)
    return OperatedSite(tmp_path)


@pytest.fixture
def mailbox(tmp_path):
    with mail_server(tmp_path) as box:
        yield box


@pytest.fixture
def system(site):
    with system_thread(site.folder, FakeClock()) as system:
        yield system
