"""The audit's options, parsed and checked."""

from collections.abc import Iterator

import pytest

from pytest_opregress.audit.request import AuditRequest, users_path
from pytest_opregress.errors import suggest
from pytest_opregress.plugin.options import NEED_AN_AUDIT

VARS = ("namespace", "values")


def audit_request(config: pytest.Config, variables: dict[str, str]) -> AuditRequest | None:
    option = config.getoption
    if not option("audit_operator"):
        return None
    values = [text.removeprefix("values=") for text in option("scenario_var") if text.startswith("values=")]
    return AuditRequest(
        operators=option("audit_operator"),
        values=list(filter(None, values)),
        namespace=variables.get("namespace"),
        samples=option("audit_sample"),
        images=option("audit_images"),
        upgrade_from=option("audit_upgrade_from"),
        is_strict=option("audit_strict"),
        baseline=option("audit_baseline"),
        updates_baseline=option("audit_baseline_update"),
    )


def audit_problems(config: pytest.Config, variables: dict[str, str]) -> Iterator[str]:
    option = config.getoption
    for name in ("audit_operator", *NEED_AN_AUDIT):
        value, spelled = option(name), "--" + name.replace("_", "-")
        if value == "" or (isinstance(value, list) and "" in value):
            yield f"{spelled} needs a path: write {spelled}=PATH"
        elif value and not option("audit_operator"):
            yield f"{spelled} is for an audit: add --audit-operator=PATH"
    if not option("audit_operator"):
        return
    if option("scenario") or option("scenario_variant"):
        yield "--audit-operator runs its own scenarios: drop --scenario; choose shapes with -k"
    for name in sorted(variables.keys() - set(VARS)):
        yield f"--scenario-var: the audit has no var {name!r}: {suggest(name, VARS)}"
    if option("audit_sample") and not option("audit_images"):
        yield "--audit-sample: no operator would act on it: add --audit-images=pull or --audit-images=FILE"
    if option("audit_baseline_update") and not option("audit_baseline"):
        yield "--audit-baseline-update needs a file to write: add --audit-baseline=FILE"
    inputs = [*option("audit_operator"), *option("audit_sample"), option("audit_baseline"), option("audit_images")]
    inputs += [option("audit_upgrade_from"), *(text.partition("=")[2] for text in option("scenario_var"))]
    for name in ("audit_sarif", "scenario_report", "scenario_markdown"):
        if option(name) and users_path(option(name)) in map(users_path, filter(None, inputs)):
            yield f"--{name.replace('_', '-')} would write over {option(name)}, which is read: name another file"
