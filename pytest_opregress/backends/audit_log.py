"""The API server's audit log, which tells what the test's ServiceAccounts wrote and what they were refused."""

import json
import os
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path

from pytest_opregress.kube.objects import ACCOUNT_PREFIX, Object, dig, namespace_of, uid_of
from pytest_opregress.text import clip, one_line
from pytest_opregress.tools.folders import RunFolder

POLICY_FILE, LOG_FILE = "policy.json", "requests.log"
POLICY = {
    "apiVersion": "audit.k8s.io/v1",
    "kind": "Policy",
    "omitStages": ["RequestReceived", "ResponseStarted"],
    "rules": [{"level": "Metadata", "userGroups": ["system:serviceaccounts"]}],
}
_WRITES = ("create", "update", "patch", "delete", "deletecollection")
# A lease is renewed for ever, and a review is only a question.
_NOT_WORK = ("coordination.k8s.io", "authentication.k8s.io", "authorization.k8s.io")


def prepare(folder: RunFolder) -> Path:
    """Returns the folder to give to the server. The log is made here, or it would be readable by that server alone."""
    made = folder.write(f"audit/{POLICY_FILE}", json.dumps(POLICY)).parent
    (made / LOG_FILE).touch(0o600)
    return made


def server_flags(folder: str) -> dict[str, str]:
    return {
        "audit-policy-file": f"{folder}/{POLICY_FILE}",
        "audit-log-path": f"{folder}/{LOG_FILE}",
        "audit-log-maxsize": "50",
        "audit-log-maxbackup": "1",
    }


class RequestLog:
    """The requests of one test's pods, from the moment that it is made. The test's `Lease` holds it."""

    def __init__(self, folder: Path, ignored_accounts: Collection[str]) -> None:
        self._path, self._ignored = folder / LOG_FILE, ignored_accounts
        self._file = self._path.open("rb")
        self._file.seek(0, os.SEEK_END)
        self._unfinished = b""
        self._writes: Counter[str] = Counter()
        self._refusals: dict[str, str] = {}
        self._accounts: set[str] = set()
        # By account and lease: the pod that last wrote it, and those that have read it.
        self._leaders: dict[tuple[str, str], str] = {}
        self._candidates: dict[tuple[str, str], set[str]] = defaultdict(set)

    def close(self) -> None:
        self._file.close()

    def writes(self) -> dict[str, int]:
        """Each write that succeeded, and how often."""
        self._catch_up()
        return dict(self._writes)

    def refusals(self) -> list[str]:
        """Writes come first, since operators also probe for what they may read."""
        self._catch_up()
        return sorted(
            (f"{request}: {answer}" for request, answer in self._refusals.items()),
            key=lambda line: not line.startswith(_WRITES),
        )

    def awaits_leadership(self, live_pods: Iterable[Object]) -> bool:
        """Whether a pod is asking for a lease whose holder has gone. It has done none of its work yet."""
        self._catch_up()
        live = set(map(uid_of, live_pods))
        return any(leader not in live and self._candidates[lease] & live for lease, leader in self._leaders.items())

    def has_heard_from(self, pod: Object) -> bool:
        self._catch_up()
        return f"{ACCOUNT_PREFIX}{namespace_of(pod)}:{pod['spec'].get('serviceAccountName')}" in self._accounts

    def _catch_up(self) -> None:
        has_rotated = self._path.exists() and not os.path.samestat(self._path.stat(), os.fstat(self._file.fileno()))
        *lines, self._unfinished = (self._unfinished + self._file.read()).split(b"\n")
        for line in lines:
            with suppress(ValueError):  # The first line may have been half written when this test began.
                self._take(json.loads(line))
        if has_rotated:
            self._file.close()
            self._file = self._path.open("rb")
            self._catch_up()

    def _take(self, event: Object) -> None:
        account, verb, target = event["user"].get("username", ""), event["verb"], event.get("objectRef")
        if not target or account in self._ignored:
            return
        self._accounts.add(account)
        status = event.get("responseStatus") or {}
        code, request = status.get("code", 200), _describe(verb, target)
        if code < 300 and target.get("resource") == "leases":
            self._note_lease(event, (account, _describe("", target)))
        if code < 300:
            self._refusals.pop(f"{request}, as {account}", None)
            if verb in _WRITES and target.get("apiGroup") not in _NOT_WORK and "dryRun=" not in event["requestURI"]:
                self._writes[request] += 1
        elif code not in (409, 410) and (code != 404 or verb in ("create", "list")):
            answer = f"{code} {status.get('message') or status.get('reason') or ''}"
            self._refusals[f"{request}, as {account}"] = clip(one_line(answer), 400)

    def _note_lease(self, event: Object, lease: tuple[str, str]) -> None:
        for pod in dig(event, "user", "extra", "authentication.kubernetes.io/pod-uid") or ():
            if event["verb"] == "get":
                self._candidates[lease].add(pod)
            elif event["verb"] in ("create", "update", "patch"):
                self._leaders[lease] = pod


def _describe(verb: str, target: Object) -> str:
    resource = ".".join(filter(None, [target.get("resource"), target.get("apiGroup")]))
    resource += f"/{target['subresource']}" if target.get("subresource") else ""
    name = target.get("name") if target.get("resource") != "events" else None  # Each Event has a new name.
    return " ".join(filter(None, [verb, resource, name, target.get("namespace") and f"in {target['namespace']}"]))
