"""A cluster's state as a list of objects, for tests of the checks that need no server."""

import copy
from datetime import UTC, datetime

from builders import CONTROL_PLANE, thing

from pytest_opregress import leaves
from pytest_opregress.checks import expectations
from pytest_opregress.cluster.platform import InjectedSelector
from pytest_opregress.cluster.topology import GROUP_ANNOTATION
from pytest_opregress.kube import resources
from pytest_opregress.kube.objects import name_of, namespace_of
from pytest_opregress.results.findings import in_order
from pytest_opregress.results.record import ObjectKey, Output, PodChange, PodKey, Record, Request
from pytest_opregress.scenario.model import Allowance
from pytest_opregress.scenario.steps import Expect
from pytest_opregress.verdict.allowances import Allowances
from pytest_opregress.verdict.conduct import WORKLOADS, Conduct
from pytest_opregress.verdict.health import Health
from pytest_opregress.verdict.timing import Timing

KINDS = [value for value in vars(resources).values() if isinstance(value, resources.Resource)]
KINDS.append(resources.Resource("example.test/v1", "Widget", "widgets", has_status=True))
KINDS.append(resources.Resource("example.test/v1", "Gadget", "gadgets"))
KINDS.append(resources.Resource("batch/v1", "CronJob", "cronjobs"))


def node(name, labels=None, taints=()):
    metadata = {"labels": labels or {}, "annotations": {GROUP_ANNOTATION: name.rpartition("-")[0]}}
    return thing("Node", name, metadata=metadata, spec={"taints": list(taints)}, status={"allocatable": {"cpu": "8"}})


NODES = [
    node("control-plane-0", {CONTROL_PLANE: ""}, [{"key": CONTROL_PLANE, "effect": "NoSchedule"}]),
    node("worker-0"),
    node("worker-1"),
]


def stored(obj, owner=None, generation=1, **status):
    """The object as a server would return it."""
    obj = copy.deepcopy(obj)
    obj["metadata"] |= {"uid": f"{obj['kind']}/{name_of(obj)}", "generation": generation}
    obj["metadata"].setdefault("namespace", "default")
    if owner:
        reference = {"kind": owner["kind"], "name": name_of(owner), "uid": owner["metadata"]["uid"], "controller": True}
        obj["metadata"]["ownerReferences"] = [reference]
    return obj | {"status": status}


def placed(pod, on="worker-0", owner=None, phase="Running", ready=True, **container):
    """The pod as its kubelet would report it. `container` is merged over its container's status."""
    status = {"name": "main", "image": "a", "restartCount": 0, "state": {"running": {"startedAt": "t"}}, **container}
    conditions = [{"type": "Ready", "status": str(ready)}]
    pod = pod | {"spec": {"restartPolicy": "Always", **pod["spec"], "nodeName": on}}
    return stored(pod, owner, phase=phase, conditions=conditions, containerStatuses=[status])


def unschedulable(pod, message="0/3 nodes are available", owner=None):
    conditions = [{"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": message}]
    return stored(pod, owner, phase="Pending", conditions=conditions)


def rolled_out(deployment, *nodes, revision="a"):
    """A Deployment, its ReplicaSet, and a running pod on each of these nodes."""
    name, template = name_of(deployment), deployment["spec"]["template"]
    top = stored(deployment, observedGeneration=1)
    replica_set = stored(thing("ReplicaSet", f"{name}-{revision}", "apps/v1", spec=deployment["spec"]), top)
    pods = [thing("Pod", f"{name}-{revision}-{n}", **template) for n in range(len(nodes))]
    return [top, replica_set, *(placed(pod, on, replica_set) for pod, on in zip(pods, nodes, strict=True))]


class FakeView:
    def __init__(self, *objects, nodes=NODES, profile="kubernetes", injected=None, refusal=None, logs=None):
        self.objects = [*nodes, *objects]
        self.platform = leaves.platforms()[profile]
        self._injected, self._refusal, self._logs = injected, refusal, logs or {}
        self.record, self.can_run_programs = Record(), bool(logs)
        self.conduct, self.granted, self.liveness = Conduct(self.record), set(), None
        for pod in self.own_pods():
            self.record.add(PodChange(0, PodKey.of(pod), "Running", ""))
            if name_of(pod) in self._logs:
                self.record.add(Output(0, PodKey.of(pod), "main", self._logs[name_of(pod)]))

    def installed(self, *workloads):
        """The test itself has created these."""
        for obj in workloads:
            key = ObjectKey.of(WORKLOADS[obj["kind"]], namespace_of(obj), name_of(obj))
            self.record.add(Request(0, "create", key, 201))
        self.can_run_programs = True
        return self

    def health(self, allow=(), now=None, seconds=1):
        allowances = Allowances([Allowance.model_validate(item) for item in allow])
        return Health(self, self.conduct, allowances, Timing(), seconds, now or datetime.now(UTC))

    def items(self, resource, namespace=None):
        return [obj for obj in self.objects if obj["kind"] == resource.kind and namespace in (None, namespace_of(obj))]

    def get(self, resource, namespace, name):
        found = self.items(resource, namespace if resource.namespaced else None)
        return next((obj for obj in found if name_of(obj) == name), None)

    def node(self, name):
        return self.get(resources.NODES, None, name)

    def resolve(self, kind):
        return next((resource for resource in KINDS if resource.answers_to(kind)), None)

    def kinds(self):
        return [resource.kind.lower() for resource in KINDS]

    def is_preinstalled(self, obj):
        return False

    def has_had_namespace(self, name):
        return name != "never"

    def own_pods(self):
        return self.items(resources.PODS)

    def injected_selector(self, namespace):
        return InjectedSelector(self._injected, "defaultNodeSelector") if self._injected else InjectedSelector()

    def dry_run(self, pod):
        return self._refusal or pod

    def can_bind_volumes(self):
        return False

    def log(self, pod, container):
        return self._logs.get(name_of(pod))

    def is_log_complete(self, pod):
        return True

    def running_programs(self):
        return [pod for pod in self.own_pods() if name_of(pod) in self._logs]

    def has_program(self, pod, container):
        return name_of(pod) in self._logs

    def liveness_failure(self, pod, container):
        return self.liveness

    def is_authorized(self, request):
        return request.action in self.granted

    def check(self, **expect):
        return in_order(expectations.check(self, Expect.model_validate(expect), "default"))

    def causes(self, **expect):
        return [finding.cause for finding in self.check(**expect)]
