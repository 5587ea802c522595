"""Which pods a selection means, and which of them belong to a workload's present generation."""

from collections import defaultdict
from dataclasses import dataclass, field

from pytest_opregress.checks.owners import is_owned_by
from pytest_opregress.checks.view import View
from pytest_opregress.kube import resources
from pytest_opregress.kube.errors import NotAllowed
from pytest_opregress.kube.objects import (
    Object,
    controller_of,
    dig,
    is_observed,
    is_terminating,
    labels_of,
    maps,
    name_of,
    namespace_of,
    pod_template,
    title_of,
    uid_of,
)
from pytest_opregress.kube.placement import target_node, with_daemon_tolerations, would_take, would_take_now
from pytest_opregress.scenario.references import Selection

CONTROLLERS = {
    resource.kind: resource
    for resource in (
        resources.DEPLOYMENTS,
        resources.DAEMON_SETS,
        resources.STATEFUL_SETS,
        resources.REPLICA_SETS,
        resources.REPLICATION_CONTROLLERS,
        resources.JOBS,
    )
}


@dataclass
class Workload:
    """A controller with its pods, or a pod that has none."""

    object: Object
    pods: list[Object] = field(default_factory=list)  # those of the present generation that are not leaving
    outdated: list[Object] = field(default_factory=list)
    leaving: list[Object] = field(default_factory=list)
    maker: Object | None = None  # what creates the pods: for a Deployment, its newest ReplicaSet
    wanted: int = 0
    is_whole: bool = True  # False when a selection picks out only some of its pods

    @property
    def kind(self) -> str:
        return str(self.object["kind"])

    @property
    def title(self) -> str:
        return title_of(self.object)

    @property
    def template(self) -> Object:
        return pod_template(self.object) or {}

    @property
    def is_scheduled_run(self) -> bool:
        return self.kind == "Job" and controller_of(self.object).get("kind") == "CronJob"

    def subject(self, pod: Object) -> str:
        return f"pod {name_of(pod)}" + ("" if self.kind == "Pod" else f" ({self.title})")

    def placement_of(self, pod: Object) -> Object:
        """The fields of the spec that decide where this pod, or its replacement, can go."""
        spec = {key: pod["spec"].get(key) for key in ("nodeSelector", "tolerations", "affinity")}
        if self.kind == "DaemonSet":  # its controller ties each pod's affinity to one node
            spec["affinity"] = dig(self.template, "spec", "affinity")
        if self.kind != "Pod":
            spec["nodeName"] = dig(self.template, "spec", "nodeName")
        elif _has_author_set_node_name(pod):
            spec["nodeName"] = pod["spec"].get("nodeName")
        return spec

    def placement(self, view: View) -> Object:
        """The fields of the spec that decide where a new pod would go."""
        if self.pods:
            return self.placement_of(self.pods[0])
        spec = dict(self.template.get("spec") or {})
        spec = with_daemon_tolerations(spec) if self.kind == "DaemonSet" else spec
        injected = view.injected_selector(namespace_of(self.object)).labels
        return spec | {"nodeSelector": injected | (spec.get("nodeSelector") or {})}


def _has_author_set_node_name(pod: Object) -> bool:
    entries = [entry for entry in maps(pod, "metadata", "managedFields") if entry.get("manager") != "kube-scheduler"]
    return any("f:nodeName" in (dig(entry, "fieldsV1", "f:spec") or {}) for entry in entries)


def select(view: View, selection: Selection, namespace: str | None) -> list[Workload]:
    """`namespace` is None only for selections that span namespaces."""
    if selection.owner and (resource := owner_kind(view, selection)):
        everything = _OwnerIndex(view, namespace if resource.namespaced else None).everything()
        return [item for item in everything if is_owned_by(view, item.object, resource, selection.owner.name)]
    if selection.owner and not selection.selector:
        return []
    if selection.kind == "CronJob":
        jobs = [job for job in view.items(resources.JOBS, namespace) if controller_of(job).get("kind") == "CronJob"]
        chosen = [job for job in jobs if selection.name in (None, controller_of(job)["name"])]
        return _OwnerIndex(view, namespace).workloads(chosen)
    if selection.kind and selection.name and selection.kind != "Pod":
        found = view.get(CONTROLLERS[selection.kind], namespace, selection.name)
        return _OwnerIndex(view, namespace).workloads([found] if found else [])
    everything = _OwnerIndex(view, namespace).everything()
    if selection.selector or selection.name:
        return [narrowed for workload in everything if (narrowed := _narrow(workload, selection))]
    made = [workload for workload in everything if not view.is_preinstalled(workload.object)]
    if selection.kind == "Pod":
        return [narrowed for workload in made if (narrowed := _narrow(workload, selection))]
    return [workload for workload in made if selection.kind in (None, workload.kind)]


def owner_kind(view: View, selection: Selection) -> resources.Resource | None:
    """The kind of the owner that the selection names, if the server has it."""
    return view.resolve(selection.owner.kind) if selection.owner else None


def all_workloads(view: View) -> list[Workload]:
    """The workloads that `pods: all` selects."""
    return select(view, Selection.parse("all"), None)


def workloads_of(view: View, obj: Object) -> list[Workload]:
    """The workloads that a selection of this pod or controller by its name gives."""
    return select(view, Selection(name_of(obj), obj["kind"], name_of(obj)), namespace_of(obj))


def _narrow(workload: Workload, selection: Selection) -> Workload | None:
    def is_selected(pod: Object) -> bool:
        if selection.selector:
            return selection.selector.matches(labels_of(pod))
        return selection.name in (None, name_of(pod))

    makes_selected_pods = bool(selection.selector) and is_selected(workload.template)
    if makes_selected_pods and all(map(is_selected, workload.pods)):
        return workload
    pods = [pod for pod in workload.pods + workload.outdated if is_selected(pod)]
    leaving = [pod for pod in workload.leaving if is_selected(pod)]
    return Workload(workload.object, pods, leaving=leaving, is_whole=False) if pods or leaving else None


class _OwnerIndex:
    """The controllers and pods of a namespace, or of all, linked by ownership."""

    def __init__(self, view: View, namespace: str | None) -> None:
        self.view, self.namespace = view, namespace
        self._by_owner: dict[resources.Resource, dict[str, list[Object]]] = {}

    def owned(self, resource: resources.Resource, owner: Object) -> list[Object]:
        if resource not in self._by_owner:
            self._by_owner[resource] = defaultdict(list)
            for item in self.view.items(resource, self.namespace):
                self._by_owner[resource][controller_of(item).get("uid", "")].append(item)
        return self._by_owner[resource][uid_of(owner)]

    def everything(self) -> list[Workload]:
        controllers = [item for resource in CONTROLLERS.values() for item in self.view.items(resource, self.namespace)]
        uids = set(map(uid_of, controllers))
        tops = [item for item in controllers if controller_of(item).get("uid") not in uids]
        pods = self.view.items(resources.PODS, self.namespace)
        return self.workloads(tops + [pod for pod in pods if controller_of(pod).get("uid") not in uids])

    def workloads(self, objects: list[Object]) -> list[Workload]:
        return [self._workload(obj) for obj in objects]

    def _workload(self, obj: Object) -> Workload:
        workload = Workload(obj, maker=obj, wanted=obj["spec"].get("replicas", 0))
        pods = [obj] if workload.kind == "Pod" else self.owned(resources.PODS, obj)
        current = pods
        if workload.kind == "Deployment":
            sets = self.owned(resources.REPLICA_SETS, obj)
            newest = [item for item in sets if _without_hash(item) == _without_hash(obj)]
            workload.maker = max(newest, key=lambda item: item["spec"]["replicas"], default=None)
            pods = [pod for item in sets for pod in self.owned(resources.PODS, item)]
            current = self.owned(resources.PODS, workload.maker) if workload.maker else []
        elif workload.kind == "StatefulSet":
            current = _of_revision(obj, pods, dig(obj, "status", "updateRevision"))
        elif workload.kind == "DaemonSet":
            pods, workload.wanted = self._daemon_pods(obj, pods)
            revision = max(self.owned(resources.REVISIONS, obj), key=lambda item: item["revision"], default={})
            current = _of_revision(obj, pods, labels_of(revision).get("controller-revision-hash"))
        current_uids = set(map(uid_of, current))
        for pod in pods:
            if is_terminating(pod):
                workload.leaving.append(pod)
            elif uid_of(pod) in current_uids:
                workload.pods.append(pod)
            elif dig(pod, "status", "phase") != "Failed":  # Old failed pods are never cleared away.
                workload.outdated.append(pod)
        return workload

    def _daemon_pods(self, daemon_set: Object, pods: list[Object]) -> tuple[list[Object], int]:
        spec = with_daemon_tolerations(daemon_set["spec"]["template"]["spec"])
        try:
            nodes = self.view.items(resources.NODES)
        except NotAllowed:
            return pods, dig(daemon_set, "status", "desiredNumberScheduled") or 0
        obeys_selector = self.view.platform.daemon_sets_obey_selector
        if obeys_selector and (injected := self.view.injected_selector(namespace_of(daemon_set)).labels):
            # Upstream's controller has made pods for the other nodes too, which the platform's own would not.
            nodes = [node for node in nodes if injected.items() <= labels_of(node).items()]
            names = set(map(name_of, nodes))
            pods = [pod for pod in pods if pod["spec"].get("nodeName") or target_node(pod) in names]
        # A node's condition keeps a new pod away, and does not remove a pod that is there.
        hosts = {pod["spec"].get("nodeName") for pod in pods if not is_terminating(pod)}
        takes = [would_take(spec, node) if name_of(node) in hosts else would_take_now(spec, node) for node in nodes]
        return pods, sum(takes)


def _of_revision(owner: Object, pods: list[Object], revision: str | None) -> list[Object]:
    if not is_observed(owner):
        return []
    return [pod for pod in pods if labels_of(pod).get("controller-revision-hash") == revision]


def _without_hash(controller: Object) -> tuple[Object, dict[str, str], Object]:
    template = controller["spec"]["template"]
    labels = {key: value for key, value in labels_of(template).items() if key != "pod-template-hash"}
    return template["spec"], labels, dig(template, "metadata", "annotations") or {}
