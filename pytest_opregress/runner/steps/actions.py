"""The function that performs each action, by its key in a step."""

from collections.abc import Callable
from typing import Any

from pytest_opregress.live.context import StepContext
from pytest_opregress.runner.steps import drain, expect, install, nodes, run
from pytest_opregress.runner.steps.objects import delete, patch, restart

# Each takes the value of its key, and raises ExpectationFailed or HarnessError.
ACTIONS: dict[str, Callable[[StepContext, Any], str | None]] = {
    "apply": install.apply,
    "install": install.install,
    "uninstall": install.uninstall,
    "patch": patch,
    "delete": delete,
    "nodes": nodes.perform,
    "restart": restart,
    "drain": drain.perform,
    "run": run.perform,
    "expect": expect.perform,
}
