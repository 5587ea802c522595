"""The plugin's state in one pytest process."""

import os
import threading
from contextlib import nullcontext

import pytest

from pytest_opregress.backends.interface import PlaneSpec
from pytest_opregress.backends.pool import Pool
from pytest_opregress.plugin import allure_results
from pytest_opregress.plugin.options import wants_evidence
from pytest_opregress.plugin.pausing import Pausing
from pytest_opregress.plugin.redaction import WarningRedaction
from pytest_opregress.plugin.selection import ScenarioSelection
from pytest_opregress.plugin.settings import Settings, as_usage_error
from pytest_opregress.plugin.summary import CLOSING_LINES, IS_EMPTIED
from pytest_opregress.programs.cache import Programs
from pytest_opregress.runner.execution import SharedResources
from pytest_opregress.text import one_line

TESTS_AHEAD = 20  # A boot takes about as long as this many small tests.


class PluginState:
    """All that outlives a test. pytest's config holds it, from the moment that something needs the plugin."""

    def __init__(self, config: pytest.Config) -> None:
        self.config = config
        self.programs = Programs(self.show_progress)
        self.settings = Settings(config, self.programs)
        with as_usage_error():
            self.selection = ScenarioSelection(config, self.settings, self.programs)
        self.pool = Pool(self.settings.backend_options.create(), keep=bool(config.getoption("keep_cluster", False)))
        self.shared = SharedResources(
            self.pool,
            self.programs,
            wants_evidence(config),
            self.settings.quiet,
            wants_all_evidence=config.getoption("scenario_evidence_all"),
            follow=self._show if config.getoption("scenario_follow") else None,
        )
        self.plane_specs: dict[pytest.Item, PlaneSpec] = {}  # of the tests that will need a cluster
        self._places: dict[pytest.Item, int] = {}
        self.is_emptied = False  # Whether it is right that no test is left, as in one shard of many.
        self.closing_lines: list[str] = []
        self.warnings = WarningRedaction()
        config.pluginmanager.register(self.warnings)
        config.pluginmanager.register(Pausing(config))
        if config.getoption("allure_report_dir", None):
            allure_results.redact_fixtures(config, self.warnings.redact)

    def look_ahead(self, item: pytest.Item) -> None:
        """Tell the pool what follows this test. An xdist worker does not know, and the other workers need the CPU."""
        if not hasattr(self.config, "workerinput"):
            items = item.session.items
            self._places = self._places or {other: place for place, other in enumerate(items)}
            start = self._places.get(item, len(items)) + 1
            following = items[start : start + TESTS_AHEAD]
            self.pool.upcoming = [self.plane_specs[test] for test in following if test in self.plane_specs]

    def show_progress(self, text: str) -> None:
        if self.config.getoption("verbose", 0) >= -1 or self.config.getoption("scenario_follow"):
            self._show(one_line(text))

    def _show(self, line: str) -> None:
        """Write straight to standard error, which an xdist worker shares with its controller."""
        if threading.current_thread() is not threading.main_thread():
            if self.selection.auditor:
                self.selection.auditor.news.put(line)
            return
        plugins = self.config.pluginmanager
        capture, terminal = plugins.get_plugin("capturemanager"), plugins.get_plugin("terminalreporter")
        worker = getattr(self.config, "workerinput", {}).get("workerid")
        with capture.global_and_fixture_disabled() if capture else nullcontext():
            if terminal and not worker:
                terminal.ensure_newline()
                if self.config.get_terminal_writer().width_of_current_line:
                    terminal.line("")
                terminal.flush()
            os.write(2, f"  opregress{f' [{worker}]' if worker else ''}: {line}\n".encode())

    def close(self) -> None:
        try:
            if self.selection.auditor:
                self.selection.auditor.close()
        finally:
            self.pool.close()

    def finish(self) -> None:
        self.close()
        handed_over = getattr(self.config, "workeroutput", None)
        if handed_over is None:
            handed_over = self.config.pluginmanager.getplugin("opregress-summary").handed_over
        handed_over[CLOSING_LINES] = [*handed_over.get(CLOSING_LINES, []), *self.closing_lines, *self.pool.kept]
        handed_over[IS_EMPTIED] = handed_over.get(IS_EMPTIED) or self.is_emptied
