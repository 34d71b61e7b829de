"""Finds each sync in the product's source, and takes it out of the running code."""

import ast
import importlib
import inspect
from collections import Counter
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, reduce
from pathlib import Path
from types import CodeType
from unittest.mock import patch

from tests.powercut.disk import SimulatedDisk
from tests.powercut.trial import Faults

_ROOT = Path(__file__).parents[2]
_PACKAGES = ("tickcore", "tickquery", "tickerplant", "tickesp", "rdb", "hdb", "logrecovery", "retick")
_SYNCS = {"sync", "sync_folder", "sync_everything", "fsync", "fdatasync", "syncfs"}
_DURABLE_CHANGES = {"ensure_folder", "replace_file"}


@dataclass(frozen=True)
class Site:
    """The `number`th mention of `call` in a function. Its name holds no line number."""

    module: str
    function: str
    call: str
    number: int

    def __str__(self):
        return f"{self.module}:{self.function}:{self.call}" + f":{self.number}" * (self.number > 1)


def _mentions(node, scope=()):
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.Attribute) and child.attr in _SYNCS | _DURABLE_CHANGES:
            yield ".".join(scope), child
        is_scope = isinstance(child, ast.ClassDef | ast.FunctionDef | ast.AsyncFunctionDef)
        yield from _mentions(child, (*scope, child.name) if is_scope else scope)


def _sites_in(module, tree):
    counts = Counter()
    for function, node in _mentions(tree):
        counts[function, node.attr] += 1
        yield Site(module, function, node.attr, counts[function, node.attr]), node


@cache
def sites():
    found = []
    for path in sorted(path for package in _PACKAGES for path in (_ROOT / package).rglob("*.py")):
        source, module = path.read_text(), ".".join(path.relative_to(_ROOT).with_suffix("").parts)
        if any(f".{name}" in source for name in _SYNCS | _DURABLE_CHANGES):
            found += (site for site, _ in _sites_in(module, ast.parse(source)))
    return found


class _Removal:
    """Stands for the object that a removed call was made on."""

    def __init__(self, target):
        self._target = target

    def __getattr__(self, name):
        def without_syncs(*arguments):
            if name in _DURABLE_CHANGES:
                with patch.object(SimulatedDisk, "is_syncing", False):
                    getattr(self._target, name)(*arguments)
            Faults.calls_since_removal = 0

        return without_syncs


def _codes(code):
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _codes(constant)


@contextmanager
def removed(site):
    """A sync does nothing. A call that makes a change and syncs it only makes the change."""
    module = importlib.import_module(site.module)
    tree = ast.parse(Path(module.__file__).read_text())
    node = dict(_sites_in(site.module, tree))[site]
    node.value = ast.Call(ast.Name("_Removal_", ast.Load()), [node.value], [])
    compiled = compile(ast.fix_missing_locations(tree), module.__file__, "exec")
    function = inspect.unwrap(reduce(getattr, site.function.split("."), module))
    whole = function.__code__
    with patch.dict(vars(module), _Removal_=_Removal):
        function.__code__ = next(code for code in _codes(compiled) if code.co_qualname == site.function)
        try:
            yield
        finally:
            function.__code__ = whole
