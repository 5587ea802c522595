"""The objects of an installed bundle: those that an InstallPlan creates, and those that OLM then makes of the CSV."""

import copy
from collections.abc import Callable, Iterable

from pytest_opregress.install.manifests import strip_server_fields
from pytest_opregress.kube.objects import (
    Addition,
    Identity,
    Object,
    identity_of,
    labels_of,
    maps,
    name_of,
    namespace_of,
    owners_of,
    with_annotations,
)
from pytest_opregress.kube.resources import SERVICE_VERSIONS
from pytest_opregress.olm import rights
from pytest_opregress.olm.bundle import CRD, Bundle
from pytest_opregress.olm.definitions import CONDITIONS
from pytest_opregress.olm.deployments import deployment_of
from pytest_opregress.olm.groups import Group
from pytest_opregress.olm.serving import Server

# The CSV owns what a bundle ships, but for accounts, roles, bindings and what has no namespace.
_OWNED_IF_SHIPPED = (
    *("ConfigMap", "Secret", "Service", "PodDisruptionBudget", "NetworkPolicy", "VerticalPodAutoscaler"),
    *("PrometheusRule", "ServiceMonitor"),
)
_OWNER = "olm.owner"
_MANAGED = {"olm.managed": "true"}  # OLM sees only what has this label.


def install_plan(bundle: Bundle, namespace: str, replaces: str = "") -> list[Object]:
    """Each object has a namespace, whether or not its kind takes one. An owner reference still lacks its uid."""
    csv, *shipped = copy.deepcopy([bundle.csv, *bundle.shipped])
    for obj in (csv, *shipped):
        strip_server_fields(obj)
        obj["metadata"]["namespace"] = namespace
    _fill_in_as_a_catalog_does(csv, replaces)
    accounts, granted = list(rights.accounts(bundle)), list(rights.granted(bundle, namespace))
    for obj in (*accounts, *granted, *(obj for obj in shipped if obj["kind"] in _OWNED_IF_SHIPPED)):
        _mark_as_owned(obj, bundle, namespace, with_labels=obj in granted)
    return _joined([csv, *shipped, *accounts, *granted], namespace)


def with_olms_objects(
    planned: list[Object], bundle: Bundle, group: Group, certificate_of: Callable[[str], dict[str, str]]
) -> list[Object]:
    """`planned` is the bundle's `install_plan`. `certificate_of` gives the data of a Deployment's serving Secret."""
    csv, *others = copy.deepcopy(planned)
    made = [*rights.granted_in_targets(bundle, group), *_condition_and_rights(bundle, group.namespace)]
    for entry in bundle.deployments:
        made.append(deployment := deployment_of(bundle, entry, group))
        if bundle.served_by(name_of(deployment)):
            server = Server(bundle, group, deployment, certificate_of(name_of(deployment)))
            server.equip_pods()
            made += server.objects()
            _set_conversions(server, others)
    made += rights.aggregated_for_apis(bundle)
    for obj in made:
        _mark_as_owned(obj, bundle, group.namespace, with_labels=obj["kind"] == "Deployment")
    objects = [with_annotations(csv, group.annotations), *others, *rights.aggregated_for_crds(bundle), *made]
    return _joined(objects, group.namespace)


def csv_of(obj: Object) -> str:
    """The name of the CSV that the object goes with, or is. The name is empty if the object outlasts the CSV."""
    if SERVICE_VERSIONS.is_kind_of(obj):
        return name_of(obj)
    owners = [owner.get("name") for owner in owners_of(obj) if SERVICE_VERSIONS.is_kind_of(owner)]
    return str(owners[0] if owners else labels_of(obj).get(_OWNER, ""))


def _fill_in_as_a_catalog_does(csv: Object, replaces: str) -> None:
    """A CSV replaces only what is installed. Texts for the console that the schema requires become empty if omitted."""
    csv["apiVersion"] = SERVICE_VERSIONS.api_version
    csv.pop("status", None)
    if isinstance(spec := csv.get("spec"), dict):
        spec.pop("replaces", None)
        if replaces:
            spec["replaces"] = replaces
    described = [
        resource
        for definitions in ("customresourcedefinitions", "apiservicedefinitions")
        for relation in ("owned", "required")
        for api in maps(spec, definitions, relation)
        for resource in maps(api, "resources")
    ]
    optional_texts = [
        (described, ("name", "version")),
        (maps(spec, "relatedImages"), ("name",)),
        (maps(spec, "icon"), ("base64data", "mediatype")),
    ]
    for items, keys in optional_texts:
        for item in items:
            item |= {key: "" for key in keys if item.get(key) is None}


def _mark_as_owned(obj: Object, bundle: Bundle, namespace: str, with_labels: bool) -> None:
    """A reference cannot lead out of a namespace, so only the labels tell of the owner there."""
    metadata = obj["metadata"]
    is_elsewhere = obj["kind"].startswith("Cluster") or is_caller(obj) or namespace_of(obj) not in ("", namespace)
    if not is_elsewhere:
        owner = {"apiVersion": SERVICE_VERSIONS.api_version, "kind": SERVICE_VERSIONS.kind, "name": bundle.name}
        metadata["ownerReferences"] = [owner | {"controller": False, "blockOwnerDeletion": False}]
    if with_labels or is_elsewhere:
        labels = {_OWNER: bundle.name, f"{_OWNER}.kind": SERVICE_VERSIONS.kind, f"{_OWNER}.namespace": namespace}
        metadata["labels"] = labels_of(obj) | labels


def is_caller(obj: Object) -> bool:
    """Whether the object makes the API server call a pod."""
    return bool(obj["kind"].endswith("WebhookConfiguration") or obj["kind"] == "APIService")


def _joined(objects: Iterable[Object], namespace: str) -> list[Object]:
    joined: dict[Identity, Object] = {}
    for obj in objects:
        obj["metadata"].setdefault("namespace", namespace)
        obj["metadata"]["labels"] = labels_of(obj) | _MANAGED
        joined[identity_of(obj)] = _merged(joined.get(identity_of(obj)), obj)
    return list(joined.values())


def _condition_and_rights(bundle: Bundle, namespace: str) -> list[Object]:
    """Through its OperatorCondition, an operator tells OLM not to upgrade it."""
    accounts = rights.account_names(bundle) or ["default"]
    condition = Addition(
        apiVersion=CONDITIONS.api_version,
        kind=CONDITIONS.kind,
        metadata={"name": bundle.name},
        spec={"serviceAccounts": accounts, "deployments": [entry.get("name") for entry in bundle.deployments]},
    )
    allowed = rights.rule(CONDITIONS.group, CONDITIONS.plural, ["get", "update", "patch"], bundle.name)
    return [condition, *rights.grant(bundle.name, namespace, [allowed], namespace, accounts)]


def _set_conversions(server: Server, shipped: list[Object]) -> None:
    for crd in shipped:
        hook = server.bundle.conversions.get(name_of(crd)) if crd["kind"] == CRD else None
        if hook and hook.get("deploymentName") == name_of(server.deployment) and isinstance(crd.get("spec"), dict):
            crd["spec"]["conversion"] = server.conversion(hook)


def _merged(earlier: Object | None, later: Object) -> Object:
    """A bundle may ship the account or the Service that OLM makes too."""
    if earlier is None or not (isinstance(later, Addition) or later["kind"] == "Service"):
        return later
    earlier["metadata"]["labels"] |= labels_of(later)
    if owners := owners_of(later):
        earlier["metadata"]["ownerReferences"] = owners
    if ports := maps(later, "spec", "ports"):
        taken = [port.get("port") for port in ports]
        kept = [port for port in maps(earlier, "spec", "ports") if port.get("port") not in taken]
        own = earlier["spec"] if isinstance(earlier.get("spec"), dict) else {}
        earlier["spec"] = own | later["spec"] | {"ports": [*kept, *ports]}
    return earlier
