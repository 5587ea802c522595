"""The OperatorCondition, through which an operator tells OLM not to upgrade it."""

from pytest_opregress.kube.crds import OPEN_SCHEMA
from pytest_opregress.kube.objects import Addition, Object, maps
from pytest_opregress.kube.resources import CRDS, Resource
from pytest_opregress.olm.bundle import Bundle
from pytest_opregress.olm.rights import account_names, grant, rule

CONDITIONS = Resource("operators.coreos.com/v2", "OperatorCondition", "operatorconditions")
RELEASE_KEY = "opregress.test/release"


def definition() -> Object:
    schema = {"openAPIV3Schema": OPEN_SCHEMA}
    versions: list[Object] = [
        {"name": name, "served": True, "storage": name == "v2", "schema": schema, "subresources": {"status": {}}}
        for name in ("v1", "v2")
    ]
    names = {"kind": CONDITIONS.kind, "plural": CONDITIONS.plural, "shortNames": ["condition"]}
    return Addition(
        apiVersion=CRDS.api_version,
        kind=CRDS.kind,
        metadata={"name": CONDITIONS.crd_name},
        spec={"group": CONDITIONS.group, "scope": "Namespaced", "names": names, "versions": versions},
    )


def condition_and_rights(bundle: Bundle, namespace: str, release: str) -> list[Object]:
    accounts = account_names(bundle) or ["default"]
    condition = Addition(
        apiVersion=CONDITIONS.api_version,
        kind=CONDITIONS.kind,
        metadata={"name": bundle.name, "annotations": {RELEASE_KEY: release}},
        spec={"serviceAccounts": accounts, "deployments": [entry.get("name") for entry in bundle.deployments]},
    )
    allowed = rule(CONDITIONS.group, CONDITIONS.plural, ["get", "update", "patch"], bundle.name)
    return [condition, *grant(bundle.name, namespace, [allowed], namespace, accounts)]


def upgrade_hold(condition: Object) -> str | None:
    """Why OLM would not upgrade. It copies the spec's conditions over those of the status, and an override wins."""
    for path in (("spec", "overrides"), ("spec", "conditions"), ("status", "conditions")):
        for item in maps(condition, *path):
            if item.get("type") == "Upgradeable":
                is_held = item.get("status") != "True" if "overrides" in path else item.get("status") == "False"
                return f"the operator is not upgradeable: {item.get('message') or ''}" if is_held else None
    return None
