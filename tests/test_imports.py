"""Tests share helpers only through `tests/support`. A campaign's folder may also use its own."""

import ast

import pytest

from tests.support.needs import ROOT

CAMPAIGNS = {"fuzz", "powercut", "stored", "whole_system"}
LAUNCHER = "tests/powercut/__main__.py"
"""This is `scripts/crash`, which is no test, and runs the seeds of two campaigns."""


def imported_names(source):
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{'.' * node.level}{node.module or ''}.{alias.name}" for alias in node.names)


def banned_imports(folder, source):
    allowed = {"support"} | ({folder} & CAMPAIGNS)

    def is_banned(name):
        top, *rest = name.split(".")
        if any(part == "conftest" or part.startswith("test_") for part in (top, *rest)):
            return True
        return not top or (top == "tests" and not allowed.intersection(rest[:1]))

    return list(filter(is_banned, imported_names(source)))


def test_helpers_come_only_from_support():
    banned = [
        f"{path.relative_to(ROOT)} imports {name}"
        for path in sorted((ROOT / "tests").rglob("*.py"))
        if path != ROOT / LAUNCHER
        for name in banned_imports(path.relative_to(ROOT).parts[1], path.read_text())
    ]
    assert banned == []


@pytest.mark.parametrize(
    ("folder", "source", "is_banned"),
    [
        ("hdb", "from tests.support.databases import DAY", False),
        ("fuzz", "from tests.fuzz import inputs", False),
        ("fuzz", "from tests.fuzz import test_findings", True),
        ("hdb", "from tests.powercut.disk import Stopped", True),
        ("support", "import tests.fuzz.inputs", True),
        ("hdb", "from tests.hdb.helpers import root", True),
        ("hdb", "from . import helpers", True),
        ("logrecovery", "from conftest import site", True),
    ],
)
def test_the_rule_tells_a_shared_helper_from_a_borrowed_one(folder, source, is_banned):
    assert bool(banned_imports(folder, source)) == is_banned
