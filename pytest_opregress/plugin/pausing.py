"""Lets a person look at a test's cluster while its kubelets and programs still run."""

import os
import shlex
import sys
from contextlib import ExitStack, suppress

import pytest

from pytest_opregress.plugin.items import ITEM_STATE, ItemState


class Pausing:
    """A pytest plugin object, for --scenario-pause and the debugger. The `PluginState` registers it."""

    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._item: pytest.Item | None = None

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        self._item = item

    def pytest_enter_pdb(self) -> None:
        if state := self._with_a_cluster():
            self._say(_how_to_reach(state))

    def pytest_exception_interact(self, report: pytest.TestReport | pytest.CollectReport) -> None:
        if not (report.failed and self._config.getoption("scenario_pause") and (state := self._with_a_cluster())):
            return
        with ExitStack() as stack:
            if capture := self._config.pluginmanager.get_plugin("capturemanager"):
                capture.suspend(in_=True)
                stack.callback(capture.resume)
            if not _has_a_terminal():
                self._say(f"--scenario-pause: there is no terminal, so the run goes on after {report.nodeid}")
                return
            self._say(f"{report.nodeid} is paused\n\n{state.result().explanation}\n\n{_how_to_reach(state)}")
            self._say("Press Enter to go on.")
            sys.stdin.readline()

    def _with_a_cluster(self) -> ItemState | None:
        state = self._item.stash.get(ITEM_STATE, None) if self._item else None
        return state if state and state.execution.is_active else None

    def _say(self, text: str) -> None:
        """Standard error reaches the terminal from an xdist worker too."""
        sys.stdout.flush()
        print(f"\n{text}", file=sys.stderr, flush=True)


def _how_to_reach(state: ItemState) -> str:
    return f"reach its cluster: export KUBECONFIG={shlex.quote(str(state.execution.context.cluster.kubeconfig))}"


def _has_a_terminal() -> bool:
    """A job in the background has none: reading from its terminal would stop it."""
    with suppress(OSError):
        return os.tcgetpgrp(0) == os.getpgrp()
    return False
