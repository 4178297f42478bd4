"""Differential privacy in which each person has a budget of their own."""

from importlib import import_module as _import_module
from typing import TYPE_CHECKING as _TYPE_CHECKING

from reticent._errors import (
    BudgetExceeded,
    DataError,
    PolicyError,
    QueryError,
    ReticentError,
    ServiceError,
)

__all__ = [
    "BudgetExceeded",
    "DataError",
    "PolicyError",
    "QueryError",
    "Release",
    "ReticentError",
    "ServiceError",
    "Table",
    "audit",
    "census",
    "connect",
    "learn",
    "local",
    "mechanisms",
    "move_ledger",
    "new_budget",
    "open",
    "peers",
    "personal",
    "recover",
]

if _TYPE_CHECKING:
    from reticent import learn, local, mechanisms, peers, personal
    from reticent._audit import audit
    from reticent._census import census
    from reticent._policy.ledgers import move_ledger, new_budget, recover
    from reticent._remote import connect
    from reticent._tables.release.published import Release
    from reticent._tables.release.table import Table, open
else:
    # Loaded on first use, so that code which needs no database imports none.
    def __getattr__(name: str) -> object:
        if name in {"Release", "Table", "open"}:
            return getattr(_import_module("reticent._tables.release.table"), name)
        if name in {"move_ledger", "new_budget", "recover"}:
            return getattr(_import_module("reticent._policy.ledgers"), name)
        if name == "connect":
            return _import_module("reticent._remote").connect
        if name in {"audit", "census"}:
            return getattr(_import_module(f"reticent._{name}"), name)
        if name in __all__:
            return _import_module(f"reticent.{name}")
        raise AttributeError(f"module 'reticent' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__
