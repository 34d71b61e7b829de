"""The parameters of DS_HDB and DS_IHDB."""

from pydantic import Field

from tickcore.config.parameters import FilePath
from tickcore.ipc.parameters import Port
from tickquery.server.runner import QueryParameters


class _SavedParameters(QueryParameters):
    schema_file: FilePath | None = Field(
        default=None, description="Tables to show as empty while the folder holds none of their rows."
    )


class HdbParameters(_SavedParameters):
    port: Port = Field(default=5012, description="The port to answer queries on.")
    hdb_directory: FilePath = Field(description="The database to serve: the folder that holds `sym`.")


class IntradayHdbParameters(_SavedParameters):
    port: Port = Field(default=5013, description="The port to answer queries on.")
    intraday_directory: FilePath = Field(description="The folder that log recovery writes hourly logs to.")
