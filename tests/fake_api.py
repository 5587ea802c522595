"""An API server in memory behind the real `Api`, with the controllers that delete things, and a clock of its own."""

import copy
import itertools
import json
from datetime import UTC, datetime, timedelta
from pathlib import Path
from urllib.parse import parse_qsl

import urllib3

from pytest_opregress.backends.existing.changes import changed_fields
from pytest_opregress.backends.existing.requests import Target
from pytest_opregress.kube import resources
from pytest_opregress.kube.api import Api, Endpoint
from pytest_opregress.kube.labels import Selector
from pytest_opregress.kube.objects import (
    api_time,
    controller_of,
    dig,
    finalizers_of,
    is_terminating,
    labels_of,
    name_of,
    namespace_of,
    owners_of,
    uid_of,
)
from pytest_opregress.kube.resources import CRDS, NAMESPACES, PODS, REPLICA_SETS, Resource, api_root

VERBS = ("create", "delete", "get", "list", "patch", "update", "watch")
BUILT_IN = [
    getattr(resources, name)
    for name in (
        *("NAMESPACES", "CONFIG_MAPS", "SECRETS", "PODS", "SERVICES", "SERVICE_ACCOUNTS", "CLAIMS", "VOLUMES"),
        *("REPLICA_SETS", "STATEFUL_SETS", "DEPLOYMENTS", "LEASES", "CRDS", "QUOTAS", "ROLE_BINDINGS"),
    )
]


class Refusal(Exception):
    pass


def merged(target, patch):
    if not isinstance(patch, dict):
        return patch
    both = (target if isinstance(target, dict) else {}) | {
        key: merged(dig(target, key), value) for key, value in patch.items()
    }
    return {key: value for key, value in both.items() if value is not None}


def reference_to(owner, **more):
    return {
        "apiVersion": owner["apiVersion"],
        "kind": owner["kind"],
        "name": name_of(owner),
        "uid": uid_of(owner),
        **more,
    }


class FakeCluster:
    """It stands in for a `Connection` too. Tests write to it directly as other people, each under a field manager."""

    home = "default"

    def __init__(self):
        self.now = datetime(2030, 1, 1, tzinfo=UTC)
        self.objects = {}  # by uid
        self.requests = []
        self.before = self.after = lambda method, path: None  # These may raise Refusal, or change the cluster.
        self._numbers = itertools.count(1)
        self.api = Api(Endpoint("https://fake.test", Path()), transport=self)
        self.api.retry_seconds = 0
        self.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": self.home}}, "kube-apiserver")

    def tick(self, seconds=3):
        self.now += timedelta(seconds=seconds)

    def kinds(self):
        specs = [crd["spec"] for crd in self.items(CRDS)]
        custom = [
            Resource(
                f"{spec['group']}/{_version_of(spec)}",
                spec["names"]["kind"],
                spec["names"]["plural"],
                spec["scope"] != "Cluster",
            )
            for spec in specs
        ]
        return [*BUILT_IN, *custom]

    def kind_of(self, obj):
        return next((kind for kind in self.kinds() if kind.is_kind_of(obj)), None)

    def items(self, kind, namespace=""):
        return [
            obj for obj in list(self.objects.values()) if kind.is_kind_of(obj) and namespace in ("", namespace_of(obj))
        ]

    def find(self, kind, namespace, name):
        return next((obj for obj in self.items(kind, namespace) if name_of(obj) == name), None)

    def create(self, obj, manager, is_dry_run=False):
        obj, kind = copy.deepcopy(obj), self.kind_of(obj)
        metadata = obj["metadata"]
        metadata.setdefault("name", f"{metadata.get('generateName')}{next(self._numbers)}")
        if not kind or (kind.namespaced and not self.find(NAMESPACES, "", namespace_of(obj))):
            raise Refusal(404, "NotFound")
        if self.find(kind, namespace_of(obj), name_of(obj)):
            raise Refusal(409, "AlreadyExists")
        metadata |= {"uid": f"uid-{next(self._numbers)}", "creationTimestamp": api_time(self.now)}
        self._note_fields({}, obj, manager)
        if not is_dry_run:
            self._store(obj)
            if kind == NAMESPACES:
                account = {"name": "default", "namespace": name_of(obj)}
                self.create(
                    {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": account}, "kube-controller-manager"
                )
        return obj

    def patch(self, obj, changes, manager, is_dry_run=False):
        live = self.objects[uid_of(obj)]
        self._require(live, changes.get("metadata") or {})
        new = copy.deepcopy(merged(live, changes))
        self._note_fields(live, new, manager)
        if not is_dry_run and new != live:
            self._store(new)
        return new

    def delete(self, obj, policy="Background"):
        if not (live := self.objects.get(uid_of(obj))):
            return
        for dependent in self._dependents(live) if policy == "Orphan" else []:
            kept = [owner for owner in owners_of(dependent) if owner["uid"] != uid_of(live)]
            self._store(merged(dependent, {"metadata": {"ownerReferences": kept or None}}), reconciles=False)
        if not is_terminating(live := self.objects[uid_of(obj)]):
            self._store(merged(live, {"metadata": {"deletionTimestamp": api_time(self.now)}}))

    def _store(self, obj, reconciles=True):
        obj["metadata"] = obj["metadata"] | {"resourceVersion": str(next(self._numbers))}
        self.objects[uid_of(obj)] = obj
        while reconciles and self._reconcile():
            pass

    def _reconcile(self):
        """One step of the garbage collector, or of the controllers of namespaces, CRDs and ReplicaSets."""
        for obj in list(self.objects.values()):
            owners = owners_of(obj)
            if owners and not is_terminating(obj) and not any(owner["uid"] in self.objects for owner in owners):
                self.delete(obj)
                return True
            if is_terminating(obj):
                contents = self._contents(obj)
                if staying := [item for item in contents if not is_terminating(item)]:
                    self.delete(staying[0])
                    return True
                if not contents and not finalizers_of(obj):
                    del self.objects[uid_of(obj)]
                    return True
            elif REPLICA_SETS.is_kind_of(obj):
                selector = Selector.from_api(obj["spec"]["selector"])
                for pod in self.items(PODS, namespace_of(obj)):
                    if selector.matches(labels_of(pod)) and not controller_of(pod):
                        owners = [*owners_of(pod), reference_to(obj, controller=True)]
                        self.patch(pod, {"metadata": {"ownerReferences": owners}}, "kube-controller-manager")
                        return True
        return False

    def _dependents(self, obj):
        return [item for item in self.objects.values() if uid_of(obj) in [owner["uid"] for owner in owners_of(item)]]

    def _contents(self, holder):
        if NAMESPACES.is_kind_of(holder):
            return [obj for obj in self.objects.values() if namespace_of(obj) == name_of(holder)]
        kinds = [kind for kind in self.kinds() if kind.crd_name == name_of(holder)] if CRDS.is_kind_of(holder) else []
        return [obj for kind in kinds for obj in self.items(kind)]

    def _require(self, live, preconditions):
        for key in ("uid", "resourceVersion"):
            if preconditions.get(key) not in (None, live["metadata"][key]):
                raise Refusal(409, "Conflict")

    def _note_fields(self, old, new, manager):
        fields = {}
        for path in changed_fields(old, new):
            is_managed = path[0] not in ("apiVersion", "kind") and (
                path[0] != "metadata" or path[1] in ("labels", "annotations", "ownerReferences", "finalizers")
            )
            if is_managed and dig(new, *path) is not None:
                leaf = {f'v:"{name}"': {} for name in finalizers_of(new)} if path[-1] == "finalizers" else {}
                for key in reversed(path):
                    leaf = {f"f:{key}": leaf}
                fields = merged(fields, leaf)
        if fields:
            place = {"manager": manager, "subresource": "status" if fields.keys() == {"f:status"} else ""}
            entries = new["metadata"].get("managedFields", [])
            earlier = next((entry for entry in entries if place.items() <= entry.items()), {})
            entry = place | {"time": api_time(self.now), "fieldsV1": merged(earlier.get("fieldsV1"), fields)}
            new["metadata"]["managedFields"] = [*(other for other in entries if other is not earlier), entry]

    def urlopen(self, method, url, headers, body=None, **_):
        path, _, query = url.partition("?")
        self.requests.append((method, path))
        headers = {name.lower(): value for name, value in headers.items()}
        try:
            self.before(method, path)
            status, answer = self._answer(method, path, dict(parse_qsl(query)), headers, json.loads(body or "{}"))
            self.after(method, path)
        except Refusal as refusal:
            status, reason = refusal.args
            answer = {"reason": reason, "message": reason}
        return urllib3.HTTPResponse(json.dumps(answer).encode(), status=status)

    def _answer(self, method, path, query, headers, body):
        if path.endswith("/selfsubjectaccessreviews"):
            return 201, {"status": {"allowed": True}}
        if not (target := Target.parse(path)):
            return 200, self._discovery(path)
        if not (kind := next(filter(target.is_of, self.kinds()), None)):
            raise Refusal(404, "NotFound")
        manager = query.get("fieldManager") or headers.get("user-agent", "").partition("/")[0]
        shown = _metadata if "PartialObjectMetadata" in headers.get("accept", "") else dict
        if method == "POST":
            body["metadata"] |= {"namespace": target.namespace} if kind.namespaced else {}
            return 201, self.create(body, manager, "dryRun" in query)
        if not target.name:
            selector = Selector.parse(query["labelSelector"]) if "labelSelector" in query else Selector(())
            return 200, {
                "items": [shown(obj) for obj in self.items(kind, target.namespace) if selector.matches(labels_of(obj))]
            }
        if not (live := self.find(kind, target.namespace, target.name)):
            raise Refusal(404, "NotFound")
        if method == "PATCH":
            return 200, self.patch(live, body, manager, "dryRun" in query)
        if method == "DELETE":
            self._require(live, body.get("preconditions") or query)
            self.delete(live, body.get("propagationPolicy", "Background"))
        return 200, shown(live)

    def _discovery(self, path):
        if path == "/apis":
            versions = dict.fromkeys(kind.api_version for kind in self.kinds() if kind.group)
            return {"groups": [{"versions": [{"groupVersion": version}]} for version in versions]}
        if not (served := [kind for kind in self.kinds() if api_root(kind.api_version) == path]):
            raise Refusal(404, "NotFound")
        entries = [
            {"name": kind.plural, "kind": kind.kind, "namespaced": kind.namespaced, "verbs": VERBS} for kind in served
        ]
        return {"resources": entries}

    def close(self):
        pass


def _version_of(crd_spec):
    return crd_spec["versions"][0]["name"] if "versions" in crd_spec else "v1"


def _metadata(obj):
    return {"metadata": obj["metadata"]}
