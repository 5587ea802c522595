"""What OLM wants of the cluster before it installs a bundle."""

from collections.abc import Iterator

from pytest_opregress.install import stubs
from pytest_opregress.kube.client import KubeClient
from pytest_opregress.kube.errors import Refused
from pytest_opregress.kube.objects import Addition, Object, dig, is_true, maps, name_of, namespace_of
from pytest_opregress.kube.resources import CRDS, Resource, version_of
from pytest_opregress.live.barriers import await_effect
from pytest_opregress.live.context import StepContext
from pytest_opregress.olm.bundle import Bundle
from pytest_opregress.olm.refusals import OlmRefusal
from pytest_opregress.olm.schemas import TRIAL_GROUP, changed_schemas, trial_definition

_MOST_INVALID = 5


def unmet(client: KubeClient, bundle: Bundle) -> Iterator[OlmRefusal]:
    hints = {
        "owned": "ship that version of the CRD in the bundle, or take it out of the CSV",
        "required": "install what provides it in an earlier step, or set `missingCRDs: stub`",
    }
    for relation, hint in hints.items():
        for item in bundle.crds(relation):
            if fault := _fault_of(client.api.get(CRDS, None, str(item.get("name"))), item.get("version")):
                yield OlmRefusal(
                    f"RequirementsNotMet: {relation} {item.get('name')} {item.get('version')}: {fault}", hint
                )
    dependencies = [item.get("value") for item in bundle.dependencies() if item.get("type") == "olm.gvk"]
    for api in [*bundle.api_services("required"), *maps(bundle.csv, "spec", "nativeAPIs"), *dependencies]:
        api_version = "/".join(str(part) for part in (dig(api, "group"), dig(api, "version")) if part)
        if not client.discovery.find(api_version, kind := str(dig(api, "kind"))):
            message = f"RequirementsNotMet: the API {api_version} {kind} does not exist"
            yield OlmRefusal(message, "install what provides it in an earlier step")


def _fault_of(crd: Object | None, version: object) -> str | None:
    if crd is None:
        return "CRD is not present"
    if not any(item["name"] == version and item["served"] for item in maps(crd, "spec", "versions")):
        return "CRD version not served"
    return None if is_true(crd, "Established") and is_true(crd, "NamesAccepted") else "CRD is not established"


def required_stubs(client: KubeClient, bundle: Bundle, cluster_scoped: list[str]) -> Iterator[Object]:
    """A stub for each required CRD that is missing, under the name that the CSV gives it."""
    for name in dict.fromkeys(str(item.get("name")) for item in bundle.crds("required")):
        plural, _, group = name.partition(".")
        samples = [
            {"apiVersion": f"{group}/{item.get('version')}", "kind": str(item.get("kind")), "metadata": {}}
            for item in bundle.crds("required")
            if item.get("name") == name
        ]
        for stub in () if client.api.get(CRDS, None, name) else stubs.crds(samples, cluster_scoped):
            stub["metadata"]["name"], stub["spec"]["names"]["plural"] = name, plural
            yield Addition(stub)


def invalidated(context: StepContext, present: Object, crd: Object) -> list[OlmRefusal]:
    """The existing objects that the CRD's new schemas would not take."""
    api, spec = context.client.api, present["spec"]
    kind, schemas = spec["names"]["kind"], changed_schemas(present, crd)
    resources = [Resource(f"{spec['group']}/{version}", kind, spec["names"]["plural"]) for version in schemas]
    if not (objects := [obj for resource in resources for obj in api.items(resource)]):
        return []
    try:
        api.create(CRDS, trial := trial_definition(kind, schemas))
    except Refused as error:
        return [OlmRefusal(f"error validating existing CRs against the schema of {name_of(crd)}: {error.message}")]
    try:
        await_effect(context, [trial])
        faults = [fault for obj in objects if (fault := _judge(context.client, obj))]
    finally:
        api.delete(CRDS, trial)
    context.client.round_trips.require(lambda: not api.get(CRDS, None, name_of(trial)), "a trial CRD to go")
    start = f'error validating existing CRs against new CRD\'s schema for "{name_of(crd)}"'
    hint = "a new schema must take the objects that the old one took"
    return [OlmRefusal(f"{start}: {fault}", hint) for fault in faults[:_MOST_INVALID]]


def _judge(client: KubeClient, obj: Object) -> str | None:
    resource = Resource(f"{TRIAL_GROUP}/{version_of(obj['apiVersion'])}", obj["kind"], "trials", False)
    double = obj | {"apiVersion": resource.api_version, "metadata": {"name": name_of(obj)}}
    try:
        client.api.create(resource, double, dryRun="All")
    except Refused as error:
        if error.status != 422:
            raise
        place = "/".join(filter(None, (namespace_of(obj), name_of(obj))))
        reason = error.message.partition(" is invalid: ")[2] or error.message
        return f'{obj["kind"]} "{place}": updated validation is too restrictive: {reason}'
    return None
