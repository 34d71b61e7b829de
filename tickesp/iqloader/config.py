"""The XML file that says what to archive, and where."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from pathlib import Path
from xml.parsers import expat

from tickcore.errors import UsageError
from tickesp.iqloader.iq_options import objection
from tickesp.iqloader.layout import Destination

TARGETS = ("DuckDB", "PostgreSQL", "ODBC", "SybaseIQ")
_ELEMENTS: dict[str, tuple[str | None, tuple[str, ...], tuple[str, ...]]] = {
    "PlatformArchive": (None, (), ()),
    "DuckDB": ("PlatformArchive", ("file",), ("id",)),
    "PostgreSQL": ("PlatformArchive", ("dsn",), ("id",)),
    "ODBC": ("PlatformArchive", ("dsn",), ("id",)),
    "SybaseIQ": ("PlatformArchive", ("dsn",), ("id", "files")),
    "Option": ("SybaseIQ", ("name", "value"), ()),
    "Streams": ("PlatformArchive", (), ("id",)),
    "Stream": ("Streams", ("name",), ("table", "owner")),
    "Archive": ("PlatformArchive", (), ("target", "streams", "directory", "blockSize", "nanoseconds")),
}
"""Each element's parent, required attributes and optional ones."""


@dataclass(frozen=True)
class TargetConfig:
    kind: str
    location: str = field(repr=False)
    """A file, a data source or a connection string, which may hold a password."""
    options: dict[str, str] = field(default_factory=dict)
    server_reads_files: bool = False


@dataclass(frozen=True)
class Config:
    target: TargetConfig
    streams: dict[str, Destination]
    folder: Path
    block_rows: int
    keeps_ns: bool


@dataclass
class _ConfigElement:
    name: str
    place: str
    attributes: dict[str, str] = field(default_factory=dict)
    children: list[_ConfigElement] = field(default_factory=list)

    def error(self, message: str) -> UsageError:
        return UsageError(f"{self.place}: {message}")

    def choice(self, attribute: str, *choices: str) -> str:
        """The first is the default."""
        value = self.attributes.get(attribute, choices[0]).lower()
        if value not in choices:
            raise self.error(f"{attribute} must be {' or '.join(choices)}.")
        return value


def _element(tag: str, given: dict[str, str], parent: _ConfigElement | None, place: str) -> _ConfigElement:
    allowed = {name.lower(): name for name, rule in _ELEMENTS.items() if rule[0] == (parent and parent.name)}
    if tag.lower() not in allowed:
        raise UsageError(
            f"{place}: <{tag}> does not belong here. Expected: {', '.join(allowed.values()) or 'nothing'}."
        )
    element = _ConfigElement(allowed[tag.lower()], place)
    _, required, optional = _ELEMENTS[element.name]
    names = {name.lower(): name for name in required + optional}
    for name, value in given.items():
        if name.lower() in names:
            element.attributes[names[name.lower()]] = value.strip()
        elif not name.startswith(("xmlns", "xsi:")):
            raise element.error(f"<{tag}> has no attribute {name}. It takes: {', '.join(names.values())}.")
    for name in required:
        if not element.attributes.get(name):
            raise element.error(f"<{tag}> needs the attribute {name}.")
    return element


def _parse(path: Path) -> _ConfigElement:
    parser, open_elements, roots = expat.ParserCreate(), list[_ConfigElement](), list[_ConfigElement]()

    def start(tag: str, attributes: dict[str, str]) -> None:
        parent = open_elements[-1] if open_elements else None
        open_elements.append(_element(tag, attributes, parent, f"{path}, line {parser.CurrentLineNumber}"))
        (parent.children if parent else roots).append(open_elements[-1])

    def refuse_entity(*_: object) -> None:
        raise UsageError(
            f"{path}, line {parser.CurrentLineNumber}: entities are not expanded. Write the text out."
        )

    parser.StartElementHandler = start
    parser.EndElementHandler = lambda _: open_elements.pop()
    parser.EntityDeclHandler = refuse_entity
    try:
        parser.Parse(path.read_bytes(), True)
    except expat.ExpatError as error:
        raise UsageError(
            f"{path}, line {error.lineno}: this is not XML: {expat.ErrorString(error.code)}."
        ) from None
    except OSError as error:
        raise UsageError(f"{path}: {error.strerror}. -f names the configuration file.") from None
    return roots[0]


def _chosen(candidates: list[_ConfigElement], archive: _ConfigElement, attribute: str) -> _ConfigElement:
    wanted = archive.attributes.get(attribute)
    found = [element for element in candidates if wanted in (None, element.attributes.get("id"))]
    if len(found) != 1:
        ids = ", ".join(element.attributes.get("id", "(no id)") for element in candidates) or "none"
        raise archive.error(f'one is needed for <Archive {attribute}="ID"/> to choose. The file has: {ids}.')
    return found[0]


def _target(element: _ConfigElement, folder: Path) -> TargetConfig:
    if element.name == "DuckDB":
        return TargetConfig(element.name, str(folder / Path(element.attributes["file"]).expanduser()))
    last_of_each = {
        " ".join(option.attributes["name"].upper().replace("_", " ").split()): option
        for option in element.children
    }
    options = {name: option.attributes["value"] for name, option in last_of_each.items()}
    for name, value in options.items():
        if message := objection(name, value):
            raise last_of_each[name].error(message)
    server_reads_files = element.choice("files", "client", "server") == "server"
    return TargetConfig(element.name, element.attributes["dsn"], options, server_reads_files)


def _streams(element: _ConfigElement) -> dict[str, Destination]:
    streams: dict[str, Destination] = {}
    for stream in element.children:
        name = stream.attributes["name"]
        destination = Destination(
            stream.attributes.get("table") or name, stream.attributes.get("owner") or None
        )
        if name in streams or str(destination).lower() in (str(other).lower() for other in streams.values()):
            raise stream.error("each stream and each table may be named only once.")
        streams[name] = destination
    if not streams:
        raise element.error('name at least one stream: <Stream name="trade"/>.')
    return streams


def read_config(path: Path) -> Config:
    root = _parse(path)
    archive, *repeats = [child for child in root.children if child.name == "Archive"] or [root]
    if repeats:
        raise repeats[0].error("there may be only one <Archive>.")
    targets = [child for child in root.children if child.name in TARGETS]
    default = _ConfigElement("DuckDB", root.place, {"file": f"{path.stem}.duckdb"})
    target = _target(_chosen(targets or [default], archive, "target"), path.parent)
    # DuckDB loads in parallel, and past its write-ahead log, only when given several row groups at once.
    block_rows = archive.attributes.get("blockSize", "1000000" if target.kind == "DuckDB" else "100000")
    if not re.fullmatch(r"[1-9][0-9]{0,8}", block_rows):
        raise archive.error("blockSize must be a number of rows, such as 100000.")
    return Config(
        target,
        _streams(_chosen([child for child in root.children if child.name == "Streams"], archive, "streams")),
        path.parent / archive.attributes.get("directory", f"{path.stem}.spool$"),
        int(block_rows),
        archive.choice("nanoseconds", "keep", "drop") == "keep",
    )
