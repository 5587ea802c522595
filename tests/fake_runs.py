"""A test on the existing backend, reduced to its journal, guard and cleanup, on a `FakeCluster`."""

import json

import pytest
from builders import thing

from pytest_opregress.backends.existing import cleanup, guard, inventory
from pytest_opregress.backends.existing.journal import JOURNAL_LABEL, Journal
from pytest_opregress.backends.existing.requests import HttpRequest
from pytest_opregress.backends.existing.scope import Scope
from pytest_opregress.kube.api import JSON, MERGE_PATCH
from pytest_opregress.kube.objects import name_of, namespace_of
from pytest_opregress.kube.resources import CONFIG_MAPS
from pytest_opregress.redaction.redactor import Redactor


@pytest.fixture
def no_waiting(monkeypatch):
    """The fake's controllers act at once, and no failed request is hidden by a retry."""
    for name in ("OPERATOR_SECONDS", "FINALIZER_SECONDS", "PATIENCE"):
        monkeypatch.setattr(cleanup, name, 0)
    monkeypatch.setattr(inventory, "RETRY_SECONDS", 0)
    monkeypatch.setattr(inventory, "AT_ONCE", 1)  # Threads would draw random numbers in no fixed order.
    monkeypatch.setattr(guard, "INVENTORY_SECONDS", 0)


def definition(kind, group, scope="Namespaced"):
    spec = {"group": group, "scope": scope, "names": {"kind": kind, "plural": f"{kind.lower()}s"}}
    return thing("CustomResourceDefinition", f"{kind.lower()}s.{group}", "apiextensions.k8s.io/v1", spec=spec)


class FakeRun:
    """It writes as kubectl, which is the hardest to tell from the cluster's owner."""

    def __init__(self, cluster, namespace):
        self.cluster = cluster
        cluster.tick(10)
        stored = thing("ConfigMap", "journal", namespace=cluster.home, metadata={"labels": {JOURNAL_LABEL: ""}})
        self.journal = Journal(cluster, cluster.create(stored, "pytest-opregress"))
        self.journal.is_alive = True
        self.journal.add_namespace(namespace)
        self._inventory = inventory.Inventory(cluster.api, self.journal)
        self.guard = guard.Guard(cluster, self.journal, Scope(cluster.api, self.journal), self._inventory, Redactor())

    def create(self, obj):
        return self.send("POST", self.cluster.kind_of(obj).path(namespace_of(obj)), obj)

    def patch(self, obj, changes):
        return self.send("PATCH", self._path(obj), changes, MERGE_PATCH)

    def delete(self, obj):
        return self.send("DELETE", self._path(obj), None)

    def cleanup(self):
        return cleanup.Cleanup(self.cluster.api, self.journal, self._inventory)

    def cleanup_by_the_next_run(self):
        """None once the journal has gone."""
        if not (stored := self.cluster.find(CONFIG_MAPS, self.cluster.home, "journal")):
            return None
        journal = Journal(self.cluster, stored)
        return cleanup.Cleanup(self.cluster.api, journal, inventory.Inventory(self.cluster.api, journal))

    def _path(self, obj):
        return self.cluster.kind_of(obj).path(namespace_of(obj), name_of(obj))

    def send(self, method, path, content, content_type=JSON):
        headers = {"content-type": content_type, "user-agent": "kubectl/v1"}
        response = self.guard.send(HttpRequest(method, path, headers, json.dumps(content).encode() if content else b""))
        return response.json() if response.status < 300 else None
