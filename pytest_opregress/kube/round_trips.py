"""Round trips that show that a part of the control plane has caught up."""

import itertools
import time
from collections.abc import Callable

from pytest_opregress.errors import HarnessError
from pytest_opregress.kube.api import Api
from pytest_opregress.kube.errors import ApiError, Refused, WebhookUnavailable
from pytest_opregress.kube.objects import (
    ROOT_CERTIFICATE,
    SYSTEM_NAMESPACE,
    UPSTREAM_SELECTOR,
    Object,
    condition,
    dig,
    is_true,
)
from pytest_opregress.kube.resources import CONFIG_MAPS, NAMESPACES, PODS, REPLICA_SETS, SERVICE_ACCOUNTS
from pytest_opregress.processes.threads import wait_until
from pytest_opregress.programs.versions import Version

PATIENCE = 60
POLICY_SECONDS = 1.3  # the server reloads its admission policies once a second
# A change to an object of these kinds is followed by a round trip through admission.
ADMISSION_KINDS = {"Namespace", "ResourceQuota", "LimitRange", "PriorityClass", "RuntimeClass"}
_MARKER = "opregress.test/marker"
MARKER_PREFIX = "0-opregress-"  # of the name of a marker that has no namespace
_SECURITY = "pod-security.kubernetes.io"
_POD_SPEC = {
    "nodeSelector": {_MARKER: "no-node-has-this"},
    "automountServiceAccountToken": False,
    "containers": [{"name": "marker", "image": "opregress.test/never-pulled:1"}],
}
_SYSTEM: Object = {"metadata": {"name": SYSTEM_NAMESPACE}}


class RoundTrips:
    """Waits until a part of the control plane has seen every change so far, by sending a marker through it.

    The markers live in a namespace of their own.
    """

    def __init__(
        self, api: Api, version: Version, has_node_selector_plugin: bool, check_health: Callable[[], None]
    ) -> None:
        self._api, self._version, self._check_health = api, version, check_health
        self._has_node_selector_plugin = has_node_selector_plugin
        self._numbers = itertools.count(100)
        self.blocked: dict[str, None] = {}  # the round trips that the test's admission has kept from working

    def install(self) -> None:
        metadata = {"labels": {f"{_SECURITY}/enforce": "privileged"}, "annotations": {UPSTREAM_SELECTOR: ""}}
        self._api.create(NAMESPACES, {"metadata": _SYSTEM["metadata"] | metadata})

    def require(self, is_done: Callable[[], object], what: str, seconds: float = PATIENCE) -> None:
        def healthy_and_done() -> object:
            self._check_health()
            return is_done()

        if not wait_until(healthy_and_done, seconds, longest_pause=0.03 if seconds <= PATIENCE else 0.25):
            raise HarnessError(f"gave up after {seconds:.0f}s waiting for {what}: the machine may be overloaded")

    def await_service_account(self, namespace: str, name: str) -> None:
        def is_ready() -> bool:
            account = self._api.get(SERVICE_ACCOUNTS, namespace, name)
            return account is not None and (self._version.minor >= 24 or bool(account.get("secrets")))

        self.require(is_ready, f"the ServiceAccount {namespace}/{name}")

    def await_namespace(self, namespace: str) -> None:
        self.await_service_account(namespace, "default")
        self.require(lambda: self._api.get(CONFIG_MAPS, namespace, ROOT_CERTIFICATE), f"the namespace {namespace}")

    def await_controllers(self) -> None:
        """Send a pod through the controller manager and the scheduler, behind whatever they had queued."""
        labels = {_MARKER: str(next(self._numbers))}
        marker: Object = {
            "metadata": {"name": f"marker-{labels[_MARKER]}", "namespace": SYSTEM_NAMESPACE},
            "spec": {
                "selector": {"matchLabels": labels},
                "template": {"metadata": {"labels": labels}, "spec": _POD_SPEC},
            },
        }

        def has_come_through() -> bool:
            if pods := self._api.items(PODS, SYSTEM_NAMESPACE, labelSelector=f"{_MARKER}={labels[_MARKER]}"):
                return bool(condition(pods[0], "PodScheduled"))
            # The scenario's admission may refuse the marker, which also takes a working controller.
            replica_set = self._api.get(REPLICA_SETS, SYSTEM_NAMESPACE, marker["metadata"]["name"])
            return is_true(replica_set or {}, "ReplicaFailure")

        try:
            self._api.create(REPLICA_SETS, marker)
        except (Refused, WebhookUnavailable):
            self.blocked["the controllers"] = None
            time.sleep(1)  # With no marker to wait for, a pause is the best guess.
            return
        self.require(has_come_through, "the controller manager and the scheduler")
        self._api.delete(REPLICA_SETS, marker)
        self._api.send("DELETE", PODS.path(SYSTEM_NAMESPACE))

    def await_admission(self) -> None:
        """Wait until admission sees every change made to namespaces so far. They reach it in order."""
        number = next(self._numbers)
        if self._has_node_selector_plugin:
            sign = f"r{number}r"
            change = {"annotations": {UPSTREAM_SELECTOR: f"opregress.test/round={sign}"}}
        elif self._version.minor >= 23:
            sign = f"v1.{number}"
            change = {"labels": {f"{_SECURITY}/warn": "restricted", f"{_SECURITY}/warn-version": sign}}
        else:
            return
        self._api.patch(NAMESPACES, _SYSTEM, {"metadata": change})
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "marker"}, "spec": _POD_SPEC}

        def shows_sign() -> bool:
            response = self._api.send("POST", PODS.path(SYSTEM_NAMESPACE), pod, query={"dryRun": "All"})
            return sign in f"{response.headers.get('Warning')} {dig(response.json(), 'spec', 'nodeSelector')}"

        try:
            if not wait_until(shows_sign, 5):  # The scenario's own admission settings can hide the sign for good.
                self.await_controllers()  # A control plane that is only slow has caught up by then.
                if not shows_sign():
                    self.blocked["admission"] = None
        except ApiError:
            self.blocked["admission"] = None
            time.sleep(0.3)
        if self._has_node_selector_plugin:  # No node has the sign, and some pods of this namespace must run.
            self._api.patch(NAMESPACES, _SYSTEM, {"metadata": {"annotations": {UPSTREAM_SELECTOR: ""}}})
