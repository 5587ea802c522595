"""The function that performs each action, by its key in a step."""

from collections.abc import Callable
from typing import Any

from pytest_opregress.live.context import StepContext
from pytest_opregress.runner.steps import apply, delete, drain, expect, install, nodes, patch, restart, run

# Each takes the value of its key, and raises ExpectationFailed or HarnessError.
ACTIONS: dict[str, Callable[[StepContext, Any], str | None]] = {
    "apply": apply.perform,
    "install": install.perform,
    "uninstall": install.uninstall,
    "patch": patch.perform,
    "delete": delete.perform,
    "nodes": nodes.perform,
    "restart": restart.perform,
    "drain": drain.perform,
    "run": run.perform,
    "expect": expect.perform,
}
