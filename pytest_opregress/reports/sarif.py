"""The audit's findings as SARIF 2.1.0, for code scanning."""

import hashlib
import json
import re
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path
from urllib.parse import quote

from pytest_opregress.kube.objects import Object
from pytest_opregress.reports.files import safe_json
from pytest_opregress.results.findings import AuditDetails, Standing
from pytest_opregress.results.result import FindingResult, Result, Verdict
from pytest_opregress.text import one_line

TOOL = "pytest-opregress"


def sarif_report(results: Sequence[Result]) -> str:
    ordered = sorted(results, key=lambda result: (result.test, result.version))
    rules = {result.scenario: _rule(result) for result in ordered}
    # GitHub ignores `suppressions`, and opens an alert for every result. So an accepted finding is left out.
    found = [
        _result(result, item, item.audit)
        for result in ordered
        for item in result.findings
        if item.audit and item.audit.standing is not Standing.ACCEPTED
    ]
    unjudged = [result for result in ordered if not result.findings and result.verdict is not Verdict.VERIFIED]
    run = {
        "tool": {"driver": {"name": TOOL, "version": version(TOOL), "rules": list(rules.values())}},
        "invocations": [
            {
                "executionSuccessful": bool(results) and all(r.verdict is not Verdict.ERROR for r in results),
                "toolExecutionNotifications": list(map(_notification, unjudged)),
            }
        ],
        # Several versions of Kubernetes can have the same finding.
        "results": list({json.dumps(item["partialFingerprints"]): item for item in found}.values()),
        "properties": {"audited": next((result.audited for result in ordered), "")},
    }
    return safe_json({"version": "2.1.0", "runs": [run]})


def _message(text: str) -> Object:
    """In SARIF, square brackets make a link and braces a placeholder."""
    return {"text": re.sub(r"[{}]", r"\g<0>\g<0>", re.sub(r"[\\\[\]]", r"\\\g<0>", one_line(text)))}


def _rule(result: Result) -> Object:
    return {
        "id": result.scenario,
        "shortDescription": _message(result.title),
        "fullDescription": _message(result.description),
        "help": _message(result.description),
        "helpUri": result.bugs[0],
    }


def _notification(result: Result) -> Object:
    level = "error" if result.verdict is Verdict.ERROR else "note"
    return {"level": level, "message": _message(f"{result.scenario}: {result.explanation}")}


def _result(result: Result, finding: FindingResult, details: AuditDetails) -> Object:
    file = Path(details.file)
    location = {
        "artifactLocation": {"uri": file.as_uri() if file.is_absolute() else quote(file.as_posix(), errors="replace")},
        "region": {"startLine": details.line},
    }
    identity = json.dumps([result.scenario, details.namespace, finding.workload, finding.cause, details.faults])
    remedy = f" Likely remedy: {finding.hint}" if finding.hint else ""
    fingerprint = hashlib.sha256(identity.encode()).hexdigest()
    return {
        "ruleId": result.scenario,
        "level": "error" if details.standing is Standing.FAILING else "warning",
        "message": _message(f"{finding.subject}: {finding.cause}: {finding.summary.rstrip('.')}.{remedy}"),
        "locations": [{"physicalLocation": location}],
        # GitHub reads only the second key. Its own value would be the same for all the findings at one line.
        "partialFingerprints": {"opregressFinding/v1": fingerprint, "primaryLocationLineHash": fingerprint},
    }
