"""Reproduce Kubernetes operator bugs on awkward clusters, then prove the fix.

The names in `__all__` are the whole public Python interface. They load on first use, because pytest
imports this package in every project that has it installed.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pytest_opregress.errors import HarnessError
    from pytest_opregress.results.findings import Cause, ExpectationFailed, Finding
    from pytest_opregress.runner.operator_cluster import OperatorCluster

__all__ = ["Cause", "ExpectationFailed", "Finding", "HarnessError", "OperatorCluster"]

_HOMES = {
    "Cause": "results.findings",
    "ExpectationFailed": "results.findings",
    "Finding": "results.findings",
    "HarnessError": "errors",
    "OperatorCluster": "runner.operator_cluster",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
