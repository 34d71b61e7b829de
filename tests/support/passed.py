"""A pytest plugin with which two runs share the suite: the second takes whatever the first did not pass."""

from pathlib import Path


def pytest_addoption(parser):
    parser.addoption("--passed-file", type=Path, help="Leave out the tests listed, and list those that pass.")


def pytest_collection_modifyitems(config, items):
    passed = set(config.option.passed_file.read_text().splitlines())
    config.hook.pytest_deselected(items=[item for item in items if item.nodeid in passed])
    items[:] = [item for item in items if item.nodeid not in passed]


def pytest_terminal_summary(config, terminalreporter):
    if not hasattr(config, "workerinput"):
        with config.option.passed_file.open("a") as file:
            file.writelines(f"{report.nodeid}\n" for report in terminalreporter.stats.get("passed", []))
