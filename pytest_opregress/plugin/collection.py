"""A scenario file as a pytest module with one parametrized function.

Unlike a plain Item, a function gets autouse fixtures, and is understood by Allure and every other plugin.
"""

import os
from collections.abc import Callable, Iterable
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

import pytest

from pytest_opregress.backends.interface import ClusterUnfit
from pytest_opregress.errors import HarnessError, InputError, display_path
from pytest_opregress.plugin.items import ITEM_STATE, ItemState
from pytest_opregress.plugin.pytest_internals import SyntheticModule
from pytest_opregress.plugin.selection import project_folders
from pytest_opregress.plugin.settings import why_skipped
from pytest_opregress.plugin.state import PluginState
from pytest_opregress.programs.versions import Version
from pytest_opregress.results.result import ResultHeader, Verdict
from pytest_opregress.runner.execution import Execution
from pytest_opregress.runner.scenario_runner import ImageOverrides, ScenarioRunner
from pytest_opregress.scenario.model import Variant
from pytest_opregress.text import one_line, printable


class ScenarioFailed(AssertionError):
    """Its message is the whole explanation; a traceback would add nothing."""


class ScenarioModule(SyntheticModule):
    """The collector of one scenario file."""

    def __init__(self, *, file: Path, plugin: PluginState, **keywords: Any) -> None:
        super().__init__(**keywords)
        self.file, self.plugin = file, plugin
        self.variants: dict[str, Variant] = {}

    def make_module(self) -> ModuleType:
        try:
            variants = self.plugin.selection.load(self.file)
        except InputError as error:
            raise self.CollectError(printable(str(error))) from None
        self.variants = {variant.name: variant for variant in variants if self.plugin.selection.is_wanted(variant)}
        module = ModuleType(variants[0].scenario)
        module.__file__ = str(self.file)
        if self.variants:
            self.extra_keyword_matches |= {tag for variant in variants for tag in variant.content.tags}
            setattr(module, variants[0].scenario, self._test_function(variants[0].scenario))
        return module

    def _test_function(self, name: str) -> Callable[..., None]:
        # The code object claims to be in the scenario file, so that pytest names that file and not this one.
        code = _test.__code__.replace(co_filename=str(self.path), co_firstlineno=1, co_name=name)
        function = FunctionType(code, globals(), name)
        function.__dict__["__test__"] = True
        return pytest.mark.parametrize(("variant", "version", "backend"), list(self._parameters()))(function)

    def _parameters(self) -> Iterable[Any]:
        settings = self.plugin.settings
        for name, variant in self.variants.items():
            needed = variant.content.cluster.versions
            for version in settings.versions_for(needed):
                reason = why_skipped(version, needed)
                values = (name, str(version), settings.backend)
                yield pytest.param(*values, id="-".join(values), marks=[pytest.mark.skip(reason)] if reason else [])

    def variant_and_version(self, item: pytest.Item) -> tuple[Variant, Version]:
        assert isinstance(item, pytest.Function)
        return self.variants[str(item.callspec.params["variant"])], Version.parse(str(item.callspec.params["version"]))

    def new_item_state(self, item: pytest.Item) -> ItemState:
        variant, version = self.variant_and_version(item)
        content, settings = variant.content, self.plugin.settings
        auditor = self.plugin.selection.auditor
        header = ResultHeader(
            test=item.nodeid,
            kind="audit" if settings.audit else "scenario",
            scenario=one_line(variant.scenario),
            variant=variant.name,
            version=str(version),
            backend=settings.backend,
            cluster=settings.backend_options.cluster,
            rerun=settings.rerun(self._selecting_words(variant), version, content.cluster.versions, variant.vars_used),
            title=content.title,
            description=content.description,
            bugs=list(map(one_line, content.bug)),
            tags=list(map(one_line, content.tags)),
            audited=one_line(str(auditor.subject)) if auditor else "",
            known_issue=variant.spec.known_issue and one_line(variant.spec.known_issue),
        )
        execution = Execution(self.plugin.shared, item.nodeid)
        execution.draft.paths = set(filter(os.path.exists, settings.variables.values()))
        execution.draft.redactor.learn_from(variant.secrets)
        if variant.spec.stand_in:
            execution.draft.stand_ins.append(f"{variant.scenario} {variant.name}: {variant.spec.stand_in}")
        return ItemState(header, execution)

    def _selecting_words(self, variant: Variant) -> list[str]:
        if audit := self.plugin.settings.audit:
            return [*audit.rerun_words(), "-k", self.name]
        is_packaged = self.file != self.path
        has_name = is_packaged or any(self.file.is_relative_to(folder) for folder in project_folders(self.config))
        chosen = ["--scenario", variant.scenario] if has_name else [f"--scenario={display_path(self.file)}"]
        return [*chosen, "--scenario-variant", variant.name]


def packaged_modules(session: pytest.Session, plugin: PluginState) -> list[ScenarioModule]:
    """Make collectors for built-in scenarios and audit shapes. Their paths, outside rootdir, would mangle their ids."""
    modules = []
    for file in plugin.selection.packaged_files:
        name = file.stem if plugin.settings.audit else plugin.selection.load(file)[0].scenario
        nodeid = f"{'audit' if plugin.settings.audit else 'built-in'}/{name}"
        modules.append(
            ScenarioModule.from_parent(
                session, path=session.config.rootpath, name=name, nodeid=nodeid, file=file, plugin=plugin
            )
        )
    return modules


def _test(request: pytest.FixtureRequest, variant: str, version: str, backend: str) -> None:
    __tracebackhide__ = True
    _run_scenario(request.node)


def _run_scenario(item: pytest.Item) -> None:
    __tracebackhide__ = True
    module = item.parent
    assert isinstance(module, ScenarioModule)
    plugin, state = module.plugin, item.stash[ITEM_STATE]
    execution, header = state.execution, state.header
    variant, version = module.variant_and_version(item)
    item.addfinalizer(state.finish)
    if auditor := plugin.selection.auditor:
        judgement = auditor.run(execution, module.file, version)
    else:
        overrides = ImageOverrides(plugin.settings.images, plugin.selection.images_meant_for_others(variant))
        try:
            judgement = ScenarioRunner(execution, variant, version, overrides).run()
        except ClusterUnfit as error:
            pytest.skip(str(error))
    state.own_judgement = judgement
    execution.learn_secrets()
    if judgement.verdict is Verdict.SKIPPED and not judgement.findings:
        pytest.skip(execution.draft.clean(judgement.explanation))
    if judgement.verdict is Verdict.SKIPPED:
        details = judgement.findings[0].audit
        why = details.standing if details else f"known issue {header.known_issue}"
        pytest.xfail(f"{judgement.findings[0].cause}: {why}")
    if judgement.verdict.has_failed:
        kind = HarnessError if judgement.verdict is Verdict.ERROR else ScenarioFailed
        draft = execution.draft
        raise kind(f"{draft.clean(judgement.explanation)}\n\n  rerun: {draft.clean_rerun(header.rerun)}")
