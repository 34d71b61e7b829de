"""What tests need from outside the checkout. A missing need skips the test, except in CI."""

import os
import shutil
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def need(present, reason):
    if not present:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def corpus_folder():
    folder = Path(os.environ.get("RETICK_CORPUS", ROOT.parent / "shared" / "corpus"))
    need(folder.is_dir(), f"no corpus of kdb+ files at {folder}; set RETICK_CORPUS")
    return folder


def program(name, *folders):
    """The path of a program that is in one of the folders, or on the PATH."""
    path = shutil.which(name, path=os.pathsep.join([*map(str, folders), *os.get_exec_path()]))
    need(path, f"the program {name} is not installed")
    return path


def odbc(*drivers):
    """pyodbc, which cannot even be imported without unixODBC."""
    try:
        import pyodbc
    except ImportError as error:
        need(False, f"unixODBC is not installed: {error}")
    for driver in drivers:
        need(driver in pyodbc.drivers(), f"the ODBC driver {driver} is not installed")
    return pyodbc
