"""Small OLM bundles."""

import yaml
from builders import deployment, thing, widget_crd

MODES = ("OwnNamespace", "SingleNamespace", "MultiNamespace", "AllNamespaces")
OWNS_WIDGETS = {"owned": [{"name": "widgets.example.test", "version": "v1", "kind": "Widget"}]}


def may(verb, resource, account="op"):
    return [{"serviceAccountName": account, "rules": [{"apiGroups": [""], "resources": [resource], "verbs": [verb]}]}]


def operator(name="op", **pod):
    return {"name": name, "spec": deployment(name, **{"serviceAccountName": "op", **pod})["spec"]}


def csv(version="1.0.0", modes=MODES, annotations=None, install=None, **spec):
    strategy = {"deployments": [operator()], "permissions": may("get", "configmaps"), **(install or {})}
    spec = {
        "displayName": "Op",
        "version": version,
        "installModes": [{"type": mode, "supported": mode in modes} for mode in MODES],
        "install": {"strategy": "deployment", "spec": strategy},
        **spec,
    }
    metadata = {"annotations": annotations or {}}
    return thing(
        "ClusterServiceVersion", f"op.v{version}", "operators.coreos.com/v1alpha1", metadata=metadata, spec=spec
    )


def webhook(kind="ValidatingAdmissionWebhook", group="", resource="configmaps", **fields):
    return {
        "type": kind,
        "generateName": f"{kind.lower()}.example.test",
        "deploymentName": "op",
        "targetPort": 9443,
        "sideEffects": "None",
        "admissionReviewVersions": ["v1"],
        "rules": [{"apiGroups": [group], "apiVersions": ["v1"], "resources": [resource], "operations": ["CREATE"]}],
        **fields,
    }


def conversion():
    return webhook("ConversionWebhook", rules=[], conversionCRDs=["widgets.example.test"])


def widgets_with(spec):
    crd = widget_crd()
    crd["spec"]["versions"][0]["schema"] = {"openAPIV3Schema": {"type": "object", "properties": {"spec": spec}}}
    return crd


def write_bundle(parent, *objects):
    folder = parent / f"bundle-{len(list(parent.iterdir()))}"
    (folder / "manifests").mkdir(parents=True)
    for number, obj in enumerate(objects):
        (folder / "manifests" / f"{number}.yaml").write_text(yaml.safe_dump(obj))
    return folder
