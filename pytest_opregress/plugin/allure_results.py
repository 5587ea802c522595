"""Writes a result into allure-pytest's record of the test.

The record is written once the test is over, because only then are all the Secrets known that must be redacted.
This is the only module that uses Allure's internals.
"""

import html
import json
import platform
from collections.abc import Callable, Mapping, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

import allure
import allure_commons
import pytest
from allure_commons.model2 import Label, Link, Status, StatusDetails, TestStepResult

from pytest_opregress.reports.files import web_link
from pytest_opregress.results.findings import Cause
from pytest_opregress.results.result import Result, ResultHeader, StepResult, Verdict

_OWN_PARAMETERS = ("version", "backend")
_STEP_STATUS = {
    "passed": Status.PASSED,
    "reproduced": Status.PASSED,
    "failed": Status.FAILED,
    "error": Status.BROKEN,
    "not run": Status.SKIPPED,
}


def _record(config: pytest.Config) -> Any:
    listener = config.pluginmanager.get_plugin("allure_listener")
    return listener and listener.allure_logger.get_test(None)


def add_parameters(config: pytest.Config, result: ResultHeader) -> None:
    """Parameters keep Allure's histories of versions and backends apart. A scenario already has them from pytest."""
    if result.kind == "fixture" and _record(config):
        allure.dynamic.parameter("version", result.version)
        allure.dynamic.parameter("backend", result.backend)


def describe(config: pytest.Config, result: Result, evidence: Mapping[str, str], redact: Callable[[str], str]) -> None:
    record = _record(config)
    if not record:
        return
    _redact(record, redact)
    if result.kind == "fixture":
        for parameter in record.parameters:
            if parameter.name not in _OWN_PARAMETERS:
                parameter.value = redact(str(parameter.value))
        record.description = record.description and redact(record.description)
        record.descriptionHtml = (record.descriptionHtml or _paragraphs(record.description or "")) + _facts(result)
    else:
        record.name = f"{result.variant}: {result.title or result.scenario}"
        record.description = None
        record.descriptionHtml = _paragraphs(result.description) + _facts(result)
        suites = {"parentSuite": f"Kubernetes {result.version} on {result.backend}", "suite": result.scenario}
        record.labels = [label for label in record.labels if label.name not in suites]
        record.labels += [Label(name, value) for name, value in (suites | {"feature": result.scenario}).items()]
    tags = [result.verdict.value, *filter(None, [result.cause]), *result.tags]
    record.labels += [Label("tag", tag) for tag in tags]
    links = [web_link(text) for text in (*result.bugs, result.known_issue or "")]
    record.links += [Link("issue", link, link) for link in links if link]
    record.steps += map(_step, result.steps)
    if result.explanation and result.verdict is not Verdict.SKIPPED:
        message = f"{result.verdict}: {result.explanation}"  # `_categories` matches the start of the message.
        message = message.replace("not reproduced: not reproduced", "not reproduced", 1)
        record.statusDetails = StatusDetails(message=message, trace=record.statusDetails and record.statusDetails.trace)
    for name, text in evidence.items():
        is_page = name.endswith(".html")
        allure.attach(text, name, allure.attachment_type.HTML if is_page else allure.attachment_type.TEXT)


class _FixtureRedaction:
    """An Allure plugin object. Allure writes a fixture's failure to a file of its own, before the test is over."""

    def __init__(self, redact: Callable[[str], str]) -> None:
        self._redact = redact

    @allure_commons.hookimpl(tryfirst=True)  # type: ignore[untyped-decorator]
    def report_container(self, container: Any) -> None:
        for fixture in (*container.befores, *container.afters):
            _redact(fixture, self._redact)


def redact_fixtures(config: pytest.Config, redact: Callable[[str], str]) -> None:
    allure_commons.plugin_manager.register(redaction := _FixtureRedaction(redact))
    config.add_cleanup(lambda: allure_commons.plugin_manager.unregister(redaction))


def _redact(record: Any, redact: Callable[[str], str]) -> None:
    """Allure takes a skip's reason and a step's failure from the exception, and not from pytest's report."""
    if details := record.statusDetails:
        details.message, details.trace = (text and redact(text) for text in (details.message, details.trace))
    for step in record.steps:
        step.name = step.name and redact(step.name)
        for parameter in step.parameters:
            parameter.value = redact(str(parameter.value))
        _redact(step, redact)


def _paragraphs(description: str) -> str:
    return "".join(f"<p>{html.escape(text)}</p><br>" for text in description.split("\n\n") if text)


def _facts(result: Result) -> str:
    facts = [f"Verdict: {result.verdict}", f"Backend: {result.backend}, Kubernetes {result.version}"]
    facts += [f"Audited: {result.audited}"] if result.audited else []
    facts += [f"Cluster: {result.cluster}"] if result.cluster else []
    facts += [f"Simulated: {text}" for text in (*result.simulated, *result.stand_ins)]
    return "<ul>" + "".join(f"<li>{html.escape(text)}</li>" for text in (*facts, *map(str, result.notes))) + "</ul>"


def _step(step: StepResult) -> Any:
    name = step.title + (" (shows the symptom)" if step.status == "reproduced" else "")
    times = {"start": round(step.started * 1000), "stop": round((step.started + step.seconds) * 1000)}
    return TestStepResult(name=name, status=_STEP_STATUS[step.status], **(times if step.started else {}))


def write_run_files(folder: Path, results: Sequence[Result]) -> None:
    """Write Allure's environment and categories files, keeping what the user or an earlier run put in them."""
    environment = folder / "environment.properties"
    lines = environment.read_text(errors="replace").splitlines() if environment.exists() else []
    before = dict(line.split("=", 1) for line in lines if line.startswith("opregress.") and "=" in line)
    ours = {"opregress.version": version("pytest-opregress"), "opregress.python": platform.python_version()}
    for name, values in (("backends", [r.backend for r in results]), ("kubernetes", [r.version for r in results])):
        earlier = before.get(f"opregress.{name}", "").split(", ")
        ours[f"opregress.{name}"] = ", ".join(sorted({*values, *earlier} - {""}))
    kept = [line for line in lines if not line.startswith("opregress.")]
    environment.write_text("\n".join([*kept, *(f"{key}={value}" for key, value in ours.items()), ""]))

    file = folder / "categories.json"
    try:
        categories = json.loads(file.read_bytes()) if file.exists() else []
        names = {category["name"] for category in categories}
    except (ValueError, TypeError, KeyError):
        return  # A malformed file is the user's, so it is left as it is.
    file.write_text(json.dumps([*categories, *(item for item in _categories() if item["name"] not in names)], indent=1))


def _categories() -> list[dict[str, object]]:
    def category(name: str, status: str, pattern: str) -> dict[str, object]:
        return {"name": name, "matchedStatuses": [status], "messageRegex": f"(?s){pattern}.*"}

    return [
        category("Not reproduced", "failed", "not reproduced"),
        *(category(f"Regressed: {cause}", "failed", f"regressed: {cause}:") for cause in Cause),
        *(category(f"Reproduced: {cause}", "passed", f"reproduced: {cause}:") for cause in Cause),
        category("Harness errors", "broken", "error: "),
    ]
