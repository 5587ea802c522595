"""Every use of pytest's private API. When a new release of pytest breaks the plugin, look here first."""

from abc import abstractmethod
from collections.abc import Collection
from types import ModuleType

import pytest
from _pytest._io import TerminalWriter


class SyntheticModule(pytest.Module):
    """A test module that is made in memory instead of being imported."""

    @abstractmethod
    def make_module(self) -> ModuleType: ...

    def _getobj(self) -> ModuleType:
        return self.make_module()


def terminal_writer() -> TerminalWriter:
    """Return a writer that works before there is a terminal reporter, and escapes what stdout's encoding lacks."""
    return TerminalWriter()


def withdraw_options(parser: pytest.Parser, config: pytest.Config | None, group: str, names: Collection[str]) -> None:
    """Take back options that another plugin has added, so that a project can define its own of those names."""
    owner = parser.getgroup(group)
    for option in [option for option in owner.options if option.dest in names]:
        owner.options.remove(option)
        if config:  # The withdrawn option's default would hide the project's.
            vars(config.option).pop(option.dest, None)
        if added := getattr(owner, "_arggroup", None):  # From pytest 9, argparse already holds the option.
            conflicts = [(name, added._option_string_actions[name]) for name in option.names()]
            added._handle_conflict_resolve(None, conflicts)


def show_message_alone(report: pytest.TestReport, error: pytest.ExceptionInfo[BaseException]) -> None:
    report.longrepr = shown = error.getrepr(style="value", chain=False)
    if shown.reprcrash:  # The short summary has room for the cause or for the class's name, but not for both.
        shown.reprcrash.message = str(error.value)


def turn_into_error(report: pytest.TestReport) -> None:
    """The terminal, JUnit and Allure all call a failure an error if it is reported as one of setup."""
    report.when, report.outcome = "setup", "failed"


def undo_xfail(report: pytest.TestReport) -> None:
    report.outcome = "failed"
    report.__dict__.pop("wasxfail", None)
