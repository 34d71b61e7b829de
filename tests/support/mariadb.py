"""A real MariaDB server of a test's own, in a temporary folder, on a free loopback port."""

import os
import subprocess
import tempfile
from contextlib import closing, contextmanager, suppress
from itertools import count

from tests.support.commands import free_port, wait_until
from tests.support.needs import odbc, program


class MariaDb:
    def __init__(self):
        self._pyodbc = odbc("MariaDB Unicode")
        self.port, self._numbers = free_port(), count(1)

    def source(self, database):
        return f"DRIVER=MariaDB Unicode;Server=127.0.0.1;Port={self.port};UID=test;Database={database}"

    def connect(self, database):
        """A session that reads the standard's quotes, and makes tables with transactions."""
        connection = self._pyodbc.connect(self.source(database), autocommit=True)
        connection.execute("SET sql_mode = 'ANSI_QUOTES', default_storage_engine = InnoDB")
        return connection

    def answers(self):
        with suppress(self._pyodbc.Error), closing(self.connect("information_schema")):
            return True

    def new_database(self):
        name = f"d{next(self._numbers)}"
        with closing(self.connect("information_schema")) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return name


@contextmanager
def mariadb_server():
    """Its defaults are unkind: Latin-1, a zone west of UTC, no transactions, and values cut to fit."""
    server, mariadbd = MariaDb(), program("mariadbd", "/usr/sbin")
    with tempfile.TemporaryDirectory(prefix="retick-mariadb-") as folder:
        settings = [
            "--no-defaults",
            f"--datadir={folder}",
            f"--tmpdir={folder}",
            f"--socket={folder}/socket",
            "--bind-address=127.0.0.1",
            f"--port={server.port}",
            "--skip-grant-tables",
            "--innodb-log-file-size=8M",
            "--innodb-flush-log-at-trx-commit=0",
            "--debug-no-sync",
            "--character-set-server=latin1",
            "--default-time-zone=-05:00",
            "--default-storage-engine=MyISAM",
            "--sql-mode=",
            *(["--user=root"] if os.geteuid() == 0 else []),
        ]
        with subprocess.Popen([mariadbd, *settings], stderr=subprocess.DEVNULL) as process:
            try:
                wait_until(lambda: process.poll() is not None or server.answers(), "MariaDB to start")
                assert process.poll() is None, "MariaDB exited"
                yield server
            finally:
                process.kill()
