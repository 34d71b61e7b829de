"""Connections through pyodbc, for playback and the loader alike.

ODBC's timestamps carry no time zone, so a database gives and takes them in that of the session. Ours are UTC.
"""

from enum import Enum
from types import ModuleType
from typing import Any

from tickcore.errors import RetickError, UsageError, import_extra


class SqlDialect(Enum):
    """The databases that need more than standard ODBC to keep every value."""

    POSTGRESQL = "PostgreSQL"
    MARIADB = "MariaDB"
    SQLITE = "SQLite"
    STANDARD = ""


_DIALECTS = {dialect.value: dialect for dialect in SqlDialect} | {"MySQL": SqlDialect.MARIADB}
_SET_UTC = {SqlDialect.POSTGRESQL: "SET TIME ZONE 'UTC'", SqlDialect.MARIADB: "SET time_zone = '+00:00'"}


def load_pyodbc() -> ModuleType:
    try:
        return import_extra("pyodbc", "odbc")
    except RetickError as error:
        if "libodbc" not in str(error.__cause__):
            raise
        raise RetickError(
            f"ODBC needs the system's unixODBC library, which pip does not install ({error.__cause__}). "
            "Run apt-get install unixodbc, or dnf install unixODBC, and install your database's ODBC driver."
        ) from error


def dialect_of(connection: Any) -> SqlDialect:
    return _DIALECTS.get(connection.getinfo(load_pyodbc().SQL_DBMS_NAME), SqlDialect.STANDARD)


def connect(source: str, timeout_s: int = 0) -> Any:
    """A session in UTC. `source` is a DSN, perhaps with more attributes after it, or a connection string."""
    pyodbc = load_pyodbc()
    attributes = source if "=" in source.partition(";")[0] else f"DSN={source}"
    try:
        connection = pyodbc.connect(attributes, autocommit=False, timeout=timeout_s)
    except pyodbc.Error as error:
        if error.args[0] != "IM002" and "Can't open lib" not in error.args[-1]:
            raise
        raise UsageError(
            f"ODBC cannot find the data source or its driver: {error.args[-1]}. Install the driver, or name "
            f"one of these. Data sources: {', '.join(pyodbc.dataSources()) or 'none'}. "
            f"Drivers: {', '.join(pyodbc.drivers()) or 'none'}."
        ) from None
    if statement := _SET_UTC.get(dialect_of(connection)):
        connection.execute(statement)
        connection.commit()  # In PostgreSQL, a rollback would undo it.
    return connection
