"""A real PostgreSQL server of a test's own, in a temporary folder, on a free loopback port."""

import os
import shutil
import signal
import subprocess
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import psycopg

from tests.support.commands import free_port, wait_until
from tests.support.needs import need


class Postgres:
    def __init__(self, programs, folder):
        self.port = free_port()
        self._programs, self._folder, self._database_count = programs, folder, 0
        # It refuses to run as root.
        self._as_owner = {"cwd": folder, "user": "postgres" if os.geteuid() == 0 else None}
        if self._as_owner["user"]:
            shutil.chown(folder, self._as_owner["user"])
        create = [
            programs / "initdb",
            "-D",
            "data",
            "-U",
            "test",
            "-A",
            "trust",
            "-E",
            "UTF8",
            "--no-locale",
            "-N",
        ]
        subprocess.run(create, check=True, stdout=subprocess.DEVNULL, **self._as_owner)

    def dsn(self, database="postgres"):
        return f"host=127.0.0.1 port={self.port} user=test dbname={database}"

    def source(self, database="postgres"):
        return f"DRIVER=PostgreSQL Unicode;Server=127.0.0.1;Port={self.port};UID=test;Database={database}"

    def start(self, durable=False):
        settings = ["-h", "127.0.0.1", "-p", str(self.port), "-k", "", "-c", f"fsync={durable}"]
        settings += ["-c", "timezone=America/New_York"]  # No value may depend on it.
        command = [self._programs / "postgres", "-D", "data", *settings]
        self._process = subprocess.Popen(command, stderr=subprocess.DEVNULL, **self._as_owner)
        wait_until(self._answers, "PostgreSQL to start")

    def _answers(self):
        assert self._process.poll() is None, "PostgreSQL exited"
        with suppress(psycopg.OperationalError), psycopg.connect(self.dsn()):
            return True

    def kill(self):
        """SIGKILL the server and each of its workers."""
        self._process.send_signal(signal.SIGSTOP)
        workers = psutil.Process(self._process.pid).children()
        for process in *workers, self._process:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        self._process.wait()
        wait_until(lambda: all(map(_is_dead, workers)), "PostgreSQL's workers to die")

    def stop(self):
        self._process.send_signal(signal.SIGQUIT)
        self._process.wait()

    def new_database(self):
        self._database_count += 1
        with psycopg.connect(self.dsn(), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE d{self._database_count}")
        return f"d{self._database_count}"


def _is_dead(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def postgres_programs():
    return max((path.parent for path in Path("/usr/lib/postgresql").glob("*/bin/initdb")), default=None)


@contextmanager
def postgres_server(durable=False):
    need(postgres_programs(), "PostgreSQL is not installed")
    with tempfile.TemporaryDirectory(prefix="retick-postgres-") as folder:
        server = Postgres(postgres_programs(), Path(folder))
        server.start(durable)
        try:
            yield server
        finally:
            server.stop()
