"""The API server's audit log: what goes into it, and reading it."""

import json
from contextlib import suppress
from pathlib import Path

from pytest_opregress.cluster.admission_hooks import CONTROLLERS_USER
from pytest_opregress.kube.objects import Object
from pytest_opregress.kube.resources import LEASES
from pytest_opregress.processes.folders import RunFolder
from pytest_opregress.processes.process import Tail
from pytest_opregress.results.record import WRITE_VERBS

POLICY_FILE, LOG_FILE = "policy.json", "requests.log"
ADMINISTRATOR = "opregress-admin"
_ADMINISTRATORS = [ADMINISTRATOR, "kubernetes-admin"]  # The second is kind's.
# A simulated kubelet writes these as the administrator, and they must not count as the test's requests.
_OF_KUBELETS = ["pods/status", "nodes/status", "events", "serviceaccounts/token"]
ARRIVAL = "RequestReceived"
_WHEN_ANSWERED = {"level": "Metadata", "omitStages": [ARRIVAL]}
_CREATES_FROM_ARRIVAL = {"level": "Metadata", "verbs": ["create"]}
POLICY = {
    "apiVersion": "audit.k8s.io/v1",
    "kind": "Policy",
    "rules": [
        _CREATES_FROM_ARRIVAL | {"userGroups": ["system:serviceaccounts:kube-system"]},  # These are kind's controllers.
        _WHEN_ANSWERED | {"userGroups": ["system:serviceaccounts"]},
        {"level": "None", "resources": [{"group": "", "resources": _OF_KUBELETS}, {"group": LEASES.group}]},
        _CREATES_FROM_ARRIVAL | {"users": [CONTROLLERS_USER]},
        _WHEN_ANSWERED | {"users": _ADMINISTRATORS, "verbs": list(WRITE_VERBS)},
    ],
}


def prepare(folder: RunFolder) -> Path:
    """Returns the API server's audit folder. The log is made here, or only that server could read it."""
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


class AuditTail:
    """Reads the entries that the audit log gains from now on."""

    def __init__(self, folder: Path) -> None:
        self._tail = Tail(folder / LOG_FILE)
        self._tail.skip_to_end()
        self._unfinished = b""

    def read(self) -> list[Object]:
        *lines, self._unfinished = (self._unfinished + self._tail.read()).split(b"\n")
        events = []
        for line in lines:
            with suppress(ValueError):  # The first line may have been half written when the reading began.
                events.append(json.loads(line))
        return events

    def close(self) -> None:
        self._tail.close()


class OpenCreates:
    """The creates that controllers have sent and the server has not answered.

    Admission can hold one for seconds: behind a slow webhook, or while it waits for a `default` ServiceAccount.
    """

    def __init__(self, folder: Path) -> None:
        self._tail = AuditTail(folder)
        self._ids: set[str] = set()

    def exist(self) -> bool:
        for event in self._tail.read():
            if event["stage"] == ARRIVAL:
                self._ids.add(event["auditID"])
            else:
                self._ids.discard(event["auditID"])
        return bool(self._ids)

    def close(self) -> None:
        self._tail.close()
