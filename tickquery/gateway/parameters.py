"""The parameters of DS_GW."""

from typing import Self

from pydantic import Field, model_validator

from tickcore.config.parameters import Names
from tickcore.ipc.address import Address
from tickcore.ipc.parameters import Instances, Port
from tickcore.protocol.coverage import HDB, INTRADAY_HDB, RDB
from tickquery.server.runner import QueryParameters


class GatewayParameters(QueryParameters):
    port: Port | None = Field(
        default=5014, description="The port to answer queries on. 0 takes any free port."
    )
    rdb_process_list: Instances = Field(default=(), description="RDBs, by address or registered name.")
    intraday_hdb_process_list: Instances = Field(
        default=(), description="Intraday HDBs, by address or registered name."
    )
    hdb_process_list: Instances = Field(default=(), description="HDBs, by address or registered name.")
    rdb_services: Names = Field(default=(), description="Service classes whose members are RDBs.")
    ihdb_services: Names = Field(default=(), description="Service classes whose members are intraday HDBs.")
    hdb_services: Names = Field(default=(), description="Service classes whose members are HDBs.")

    @property
    def tiers(self) -> dict[str, tuple[tuple[Address | str, ...], tuple[str, ...]]]:
        """Each tier's instances and service classes, in the order that rows pass through them."""
        return {
            RDB: (self.rdb_process_list, self.rdb_services),
            INTRADAY_HDB: (self.intraday_hdb_process_list, self.ihdb_services),
            HDB: (self.hdb_process_list, self.hdb_services),
        }

    @property
    def uses_names(self) -> bool:
        return any(
            classes or not all(isinstance(instance, Address) for instance in instances)
            for instances, classes in self.tiers.values()
        )

    @model_validator(mode="after")
    def _check_tiers(self) -> Self:
        if not any(instances or classes for instances, classes in self.tiers.values()):
            raise ValueError(
                "the gateway has no databases. Set rdbProcessList, intradayHdbProcessList or hdbProcessList, "
                "or their service classes"
            )
        if self.uses_names and self.tickerplant is None:
            raise ValueError("set tickerplant to find databases by name or service class, or give host:port")
        return self
