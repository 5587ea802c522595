"""What the manifests tell of how a sound operator answers each sample."""

from pytest_opregress.audit.behaviour.driver import step_on
from pytest_opregress.audit.behaviour.expectations import STARTED
from pytest_opregress.kube.objects import Object, dig, entries, maps, name_of, walk
from pytest_opregress.kube.resources import CRDS
from pytest_opregress.redaction import lenient

_WORKLOADS = {"deployments", "statefulsets", "daemonsets", "jobs", "pods", "*"}
_ABOUT_PODS = {"replicas", "nodeSelector", "tolerations", "affinity", "podTemplate"}


def expectation_for(sample: Object, objects: list[Object], controlled: set[str]) -> Object | None:
    """The keys of an `expect` that fails if the operator ignores the sample. None if the manifests suggest none.

    A kind has pods if the operator may create workloads, and the kind is its only one or has a field about pods.
    `controlled` has the kinds that are said to have a controller, which counts only if it names one that is installed.
    """
    crds = list(filter(CRDS.is_kind_of, objects))
    if sample["kind"] not in controlled and any(dig(crd, "spec", "names", "kind") in controlled for crd in crds):
        return None
    version = _version_of(sample, crds)
    schema = dig(version, "schema", "openAPIV3Schema") or {}
    fields = {name for part in walk(dig(schema, "properties", "spec")) for name in dig(part, "properties") or ()}
    if schema and _may_create_workloads(objects) and (len(crds) == 1 or fields & _ABOUT_PODS):
        return step_on(sample, "pods", state=STARTED)
    status = dig(schema, "properties", "status") or {}
    # A default, or the sample's own status, could be there although the operator never looks at the sample.
    keeps_own_status = "status" in sample and "status" not in (version.get("subresources") or ())
    comes_by_itself = "default" in status or keeps_own_status
    if (status.get("properties") or status.get("x-kubernetes-preserve-unknown-fields")) and not comes_by_itself:
        return step_on(sample, cel="has(self.status)")
    return None


def sample_named_by(sample: Object, samples: list[Object]) -> Object | None:
    """Another sample to which this one refers: by its name, or by a field named for its kind, such as `clusterRef`."""
    values = set(lenient.texts(sample.get("spec")))
    fields = {key.lower() for part in walk(sample.get("spec")) for key in part}
    for other in samples:
        kind = other["kind"].lower()
        if other["kind"] != sample["kind"] and (name_of(other) in values or fields & {f"{kind}name", f"{kind}ref"}):
            return other
    return None


def _version_of(sample: Object, crds: list[Object]) -> Object:
    for crd in crds:
        for version in maps(crd, "spec", "versions"):
            api_version = f"{dig(crd, 'spec', 'group')}/{version.get('name')}"
            if (api_version, dig(crd, "spec", "names", "kind")) == (sample["apiVersion"], sample["kind"]):
                return version
    return {}


def _may_create_workloads(objects: list[Object]) -> bool:
    rules = [rule for obj in objects if obj["kind"] in ("Role", "ClusterRole") for rule in maps(obj, "rules")]
    creating = [rule for rule in rules if {"create", "*"} & set(entries(rule, "verbs"))]
    built_in = [rule for rule in creating if {"", "apps", "batch", "*"} & set(entries(rule, "apiGroups"))]
    return any(_WORKLOADS & set(entries(rule, "resources")) for rule in built_in)


def is_placeholder(sample: Object) -> bool:
    """kubebuilder writes each sample with a `spec` that holds only a comment."""
    return "spec" in sample and sample["spec"] is None
