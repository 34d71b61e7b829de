"""CI proves with `scripts/bare` that the tests need only Python and a C compiler. It must hide the rest."""

import os
import subprocess
import sys

from tests.support.needs import ROOT, corpus_folder, need, odbc, program
from tests.support.postgres import postgres_programs

UNGUARDED = """
import subprocess
from pathlib import Path
from tests.support.needs import odbc

def test_libodbc(): import pyodbc
def test_a_program_on_the_path(): subprocess.run(["openssl", "version"], check=True)
def test_a_program_by_its_path(): subprocess.run([{openssl!r}, "version"], check=True)
def test_mariadb(): subprocess.run([{mariadbd!r}, "--version"], check=True)
def test_postgresql(): subprocess.run([{postgres!r}, "--version"], check=True)
def test_a_driver(): assert list(Path("/usr/lib").glob("*/odbc/*.so"))
def test_the_corpus(): assert list(Path({corpus!r}).iterdir())
def test_that_says_what_it_needs(): odbc()
def test_the_compiler(tmp_path):
    subprocess.run(["cc", "-x", "c", "-", "-o", tmp_path / "a"], input=b"int main() {{}}", check=True)
"""


def test_a_test_that_needs_more_without_saying_so_fails_and_a_second_run_takes_up_the_rest(tmp_path):
    odbc("PostgreSQL Unicode")
    need(postgres_programs(), "PostgreSQL is not installed")
    need(os.geteuid() == 0, "scripts/bare needs root")
    (tmp_path / "test_needs.py").write_text(
        UNGUARDED.format(
            openssl=program("openssl"),
            mariadbd=program("mariadbd", "/usr/sbin"),
            postgres=str(postgres_programs() / "postgres"),
            corpus=str(corpus_folder().resolve()),
        )
    )
    (tmp_path / "passed").touch()
    pytest = [sys.executable, "-m", "pytest", "-q", "--tb=no", f"--rootdir={tmp_path}", tmp_path]
    pytest += ["-p", "tests.support.passed", f"--passed-file={tmp_path / 'passed'}"]
    for prefix, summary in (
        ([ROOT / "scripts/bare"], "7 failed, 1 passed, 1 skipped"),
        ([], "8 passed, 1 des"),
    ):
        done = subprocess.run([*prefix, *pytest], cwd=ROOT, capture_output=True, text=True)
        assert summary in done.stdout, done.stdout + done.stderr
