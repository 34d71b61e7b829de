"""Database servers on a thread, and ways to ask them things."""

from contextlib import contextmanager

from hdb.parameters import HdbParameters, IntradayHdbParameters
from hdb.process import hdb_service
from rdb.parameters import RdbParameters
from rdb.process import Rdb
from tests.support.commands import wait_until
from tickcore.ipc.auth.login import ANONYMOUS
from tickcore.ipc.client import Client
from tickcore.ipc.json_calls import to_json_text
from tickcore.protocol.messages import COVERAGE, QUERY, STATUS
from tickcore.q.values import string


class TierClient(Client):
    def ask(self, text):
        return self.request(string(text))

    def status(self):
        return self.call_json(STATUS)

    def coverage(self):
        return self.call_json(COVERAGE)

    def sizes(self, parts=None, where=""):
        query = string(f"select size from trade {where}")
        rows = self.request(query) if parts is None else self.call(QUERY, to_json_text(parts), query)
        return rows["size"].data.tolist()

    def await_rows(self, count):
        """Until an RDB is live, and has taken in this many rows since it started."""
        wait_until(
            lambda: (now := self.status())["state"] == "live" and now["rows_total"] >= count, "the RDB"
        )


@contextmanager
def saved_thread(login=ANONYMOUS, **parameters):
    model = HdbParameters if "hdb_directory" in parameters else IntradayHdbParameters
    service = hdb_service(model.build(**{"port": 0} | parameters))
    with service.in_background(), TierClient(service.address, login) as client:
        yield client


@contextmanager
def rdb_thread(tickerplant, **parameters):
    rdb = Rdb(RdbParameters.build(port=0, tickerplant=tickerplant, **parameters))
    with rdb.service.in_background(rdb.follow()) as service, TierClient(service.address) as client:
        yield client
