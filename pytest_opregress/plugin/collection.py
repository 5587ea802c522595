"""A scenario file as a pytest module with one parametrized function.

Unlike a plain Item, a function gets autouse fixtures, and is understood by Allure and every other plugin.
"""

from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

import pytest

from pytest_opregress.errors import HarnessError, InputError, display_path
from pytest_opregress.plugin.cases import CASE, Case
from pytest_opregress.plugin.choice import project_folders
from pytest_opregress.plugin.run import Run
from pytest_opregress.plugin.settings import why_skipped
from pytest_opregress.runner.result import Result, Verdict
from pytest_opregress.runner.scenario_run import Overrides, ScenarioRun
from pytest_opregress.runner.trial import Trial
from pytest_opregress.scenario.model import Variant
from pytest_opregress.text import one_line, printable
from pytest_opregress.tools.versions import Version


class ScenarioFailed(AssertionError):
    """Its message is the whole explanation; a traceback would add nothing."""


class ScenarioModule(pytest.Module):
    def __init__(self, *, file: Path, run: Run, **keywords: Any) -> None:
        super().__init__(**keywords)
        self.file, self.run = file, run
        self.variants: dict[str, Variant] = {}

    def _getobj(self) -> ModuleType:
        try:
            variants = self.run.choice.load(self.file)
        except InputError as error:
            raise self.CollectError(printable(str(error))) from None
        self.variants = {variant.name: variant for variant in variants if self.run.choice.is_wanted(variant)}
        module = ModuleType(variants[0].scenario)
        module.__file__ = str(self.file)
        if self.variants:
            self.extra_keyword_matches |= {tag for variant in variants for tag in variant.content.tags}
            setattr(module, variants[0].scenario, self._test_function(variants[0].scenario))
        return module

    def _test_function(self, name: str) -> Callable[..., None]:
        # Placed in the scenario file, so that pytest names that file and not this one.
        code = _test.__code__.replace(co_filename=str(self.path), co_firstlineno=1, co_name=name)
        function = FunctionType(code, globals(), name)
        function.__dict__["__test__"] = True
        return pytest.mark.parametrize(("variant", "version", "backend"), list(self._parameters()))(function)

    def _parameters(self) -> Iterable[Any]:
        settings = self.run.settings
        for name, variant in self.variants.items():
            needed = variant.content.cluster.versions
            for version in settings.versions_for(needed):
                reason = why_skipped(version, needed)
                values = (name, str(version), settings.backend)
                yield pytest.param(*values, id="-".join(values), marks=[pytest.mark.skip(reason)] if reason else [])

    def choice_of(self, item: pytest.Item) -> tuple[Variant, Version]:
        assert isinstance(item, pytest.Function)
        return self.variants[str(item.callspec.params["variant"])], Version.parse(str(item.callspec.params["version"]))

    def new_case(self, item: pytest.Item) -> Case:
        variant, version = self.choice_of(item)
        content, settings = variant.content, self.run.settings
        result = Result(
            test=item.nodeid,
            kind="audit" if settings.audit else "scenario",
            scenario=one_line(variant.scenario),
            variant=variant.name,
            version=str(version),
            backend=settings.backend,
            rerun=settings.rerun(self._selection(variant), version, content.cluster.versions, set(variant.vars_used)),
            title=content.title,
            description=content.description,
            bugs=list(map(one_line, content.bug)),
            tags=list(map(one_line, content.tags)),
            known_issue=variant.spec.known_issue and one_line(variant.spec.known_issue),
        )
        if variant.spec.stand_in:
            result.stand_ins.append(f"{variant.scenario} {variant.name}: {variant.spec.stand_in}")
        return Case(Trial(self.run.lab, result))

    def _selection(self, variant: Variant) -> list[str]:
        if audit := self.run.settings.audit:
            strict = ["--audit-strict"] if self.config.getoption("audit_strict") else []
            return [f"--audit-operator={audit}", "-k", self.name, *strict]
        has_name = self.file != self.path or any(map(self.file.is_relative_to, project_folders(self.config)))
        chosen = ["--scenario", variant.scenario] if has_name else [f"--scenario={display_path(self.file)}"]
        return [*chosen, "--scenario-variant", variant.name]


def packaged_modules(session: pytest.Session, run: Run) -> list[ScenarioModule]:
    """These lie outside rootdir, where their real path would mangle their ids."""
    modules = []
    for file in run.choice.packaged_files:
        name = file.name.removesuffix(".scenario.yaml") if run.settings.audit else run.choice.load(file)[0].scenario
        nodeid = f"{'audit' if run.settings.audit else 'built-in'}/{name}"
        modules.append(
            ScenarioModule.from_parent(
                session, path=session.config.rootpath, name=name, nodeid=nodeid, file=file, run=run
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
    run, case = module.run, item.stash[CASE]
    trial, result = case.trial, case.trial.result
    variant, version = module.choice_of(item)
    item.addfinalizer(lambda: trial.finish(case.has_failed))
    with suppress(HarnessError):  # the result says what it was
        if run.settings.audit:
            run.auditor.run(trial, variant, version)
        else:
            overrides = Overrides(run.settings.images, run.choice.images_meant_for_others(variant))
            ScenarioRun(trial, variant, version, overrides).run()
    case.is_judged = True
    trial.learn_secrets()
    trial.seal()
    if result.verdict is Verdict.SKIPPED:
        pytest.xfail(f"{result.cause}: " + (f"known issue {result.known_issue}" if result.known_issue else "advisory"))
    if result.verdict.outcome != "passed":
        kind = HarnessError if result.verdict is Verdict.ERROR else ScenarioFailed
        raise kind(f"{result.explanation}\n\n  rerun: {result.rerun}")
