"""The requests that the server refused a running operator, as findings."""

import re
from collections.abc import Iterable, Iterator

from pytest_opregress.audit.attribution import Attributed, Culprit
from pytest_opregress.results.causes import Cause
from pytest_opregress.results.findings import Finding

# Other codes tell of an API that was only probed for, or of passing trouble.
_LINE = re.compile(r"(\S+) (\S+).*?, as system:serviceaccount:([^:]+):([^:]+): (400|403|422) (.*)")
_HARMLESS = re.compile(r"(get|list|watch) |\S+ events\b")


def refused_requests(lines: Iterable[str]) -> Iterator[Attributed]:
    for match in filter(None, map(_LINE.fullmatch, lines)):
        verb, resource, namespace, account, code, why = match.groups()
        title, request = f"serviceaccount/{account}", f"{verb} {resource}"
        is_a_missing_right = code == "403" and bool(re.search(rf"cannot {verb} resource|^Forbidden$|^$", why))
        hint = f"grant it `{verb}` on {resource}, or stop asking" if is_a_missing_right else ""
        brief = f"the operator was refused: {request} ({code})"
        finding = Finding(Cause.REJECTED, title, match[0], (), hint, title, gist=frozenset([request]), brief=brief)
        yield Attributed(finding, Culprit(title, namespace, ("ServiceAccount", account)))


def may_be_harmless(finding: Finding) -> bool:
    """Operators probe for what they may read, and work on without their Events."""
    return finding.workload.startswith("serviceaccount/") and all(map(_HARMLESS.match, finding.gist))
