"""The plugin's state in one pytest process."""

import os
import threading
from contextlib import nullcontext
from functools import cached_property

import pytest

from pytest_opregress.audit.auditor import Auditor
from pytest_opregress.clusters.cluster import Backend
from pytest_opregress.clusters.embedded.backend import EmbeddedBackend
from pytest_opregress.clusters.kind.backend import KindBackend, KindOptions
from pytest_opregress.clusters.pool import Pool
from pytest_opregress.plugin.choice import Choice
from pytest_opregress.plugin.options import option_path
from pytest_opregress.plugin.settings import Settings, as_usage_error
from pytest_opregress.plugin.summary import KEPT, SHARD_IS_EMPTY
from pytest_opregress.runner.scenario_run import Overrides
from pytest_opregress.runner.trial import Lab
from pytest_opregress.text import one_line
from pytest_opregress.tools.programs import Programs


class Run:
    def __init__(self, config: pytest.Config) -> None:
        self.config = config
        self.programs = Programs(self.show_progress)
        self.settings = Settings(config, self.programs)
        with as_usage_error():
            self.choice = Choice(config, self.settings, self.programs)
        pool = Pool(self._backend(), keep=bool(config.getoption("keep_cluster", False)))
        wants_evidence = config.getoption("scenario_evidence") or config.getoption("allure_report_dir", None)
        self.lab = Lab(pool, self.programs, bool(wants_evidence))
        self.is_shard_empty = False

    def _backend(self) -> Backend:
        if self.settings.backend == "embedded":
            return EmbeddedBackend(self.programs)
        option = self.config.getoption
        options = KindOptions(
            name=option("cluster_name", "pytest-kind"),
            image=self.settings.kind_image,
            kind=option("kind_bin", None),
            kubectl=option("kind_kubectl_bin", None),
            kubeconfig=option_path(self.config, "kubeconfig"),
        )
        return KindBackend(self.programs, options)

    @cached_property
    def auditor(self) -> Auditor:
        return Auditor(
            self.lab,
            self.choice.audit_vars,
            Overrides(self.settings.images),
            self.config.getoption("audit_strict"),
        )

    def show_progress(self, text: str) -> None:
        """Straight to standard error, which an xdist worker shares with its controller."""
        if self.config.getoption("verbose", 0) < -1 or threading.current_thread() is not threading.main_thread():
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
            os.write(2, f"  opregress{f' [{worker}]' if worker else ''}: {one_line(text)}\n".encode())

    def finish(self) -> None:
        self.close()
        handed_over = getattr(self.config, "workeroutput", None)
        if handed_over is None:
            handed_over = self.config.pluginmanager.getplugin("opregress-summary").handed_over
        handed_over[KEPT] = [*handed_over.get(KEPT, []), *self.lab.pool.kept]
        handed_over[SHARD_IS_EMPTY] = handed_over.get(SHARD_IS_EMPTY) or self.is_shard_empty

    def close(self) -> None:
        self.lab.pool.close()
