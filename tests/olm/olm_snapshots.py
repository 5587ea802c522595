"""What a bundle has left in a cluster, in a form that is the same on every run."""

import json
import re

from project import cluster_of

from pytest_opregress.kube.objects import dig, labels_of, name_of, namespace_of, owners_of

# Kubernetes derives these from the other objects.
_DERIVED = ("Pod", "ReplicaSet", "Event", "Endpoints", "EndpointSlice", "Lease", "IPAddress", "ComponentStatus")
_GENERATED = {
    r"olm\.operatorgroup\.uid/[0-9a-f-]{36}": "olm.operatorgroup.uid/UID",
    r'"LS0tLS1CRUdJT[^"]*"': '"PEM"',
    r'("(?:olmcahash|olm\.[\w.-]*hash)": )"\w+"': r'\1"HASH"',
}
_OF_THE_SERVER = ("kubectl.kubernetes.io/last-applied-configuration", "deployment.kubernetes.io/revision")
_OF_THE_PLUGIN = ("opregress.test/targets",)


def everything(operator_cluster):
    client, found = cluster_of(operator_cluster).client, {}
    for resource in client.discovery.resources():
        if "list" in resource.verbs and "delete" in resource.verbs and resource.kind not in _DERIVED:
            for obj in client.api.items(resource):
                found.setdefault(obj["metadata"]["uid"], obj)
    return found


def snapshot(operator_cluster, before):
    """The objects that are not among `before`, by their titles."""
    objects = [obj for uid, obj in everything(operator_cluster).items() if uid not in before and _is_of_interest(obj)]
    roles = {(obj["kind"], name_of(obj)): obj for obj in objects if obj["kind"].endswith("Role")}
    contents = {}
    for obj in objects:
        name = _lasting_name(obj, roles)
        if name != name_of(obj) and "roleRef" in obj:
            obj["roleRef"]["name"] = name
        contents["/".join(filter(None, (obj["kind"], namespace_of(obj), name)))] = _content(obj)
    assert len(contents) == len(objects)
    text = json.dumps(contents)
    for pattern, replacement in _GENERATED.items():
        text = re.sub(pattern, replacement, text)
    return dict(sorted(json.loads(text).items()))


def _is_of_interest(obj):
    is_in_every_namespace = name_of(obj) in ("default", "kube-root-ca.crt", "openshift-service-ca.crt")
    is_automatic = "kube-aggregator.kubernetes.io/automanaged" in labels_of(obj)
    return not is_in_every_namespace and not is_automatic and not name_of(obj).endswith(".operators.coreos.com")


def _lasting_name(obj, roles):
    """A name with a hash in it gives way to what the object is for."""
    stem, _, suffix = name_of(obj).rpartition("-")
    if obj["kind"].endswith("WebhookConfiguration") or stem.startswith("olm.og."):
        return f"{stem}-HASH"
    role = roles.get((obj["kind"].removesuffix("Binding"), name_of(obj)))
    if role and re.fullmatch(r"[0-9A-Za-z]{10,}", suffix):
        return " ".join(f"({'+'.join(rule['verbs'])} {'+'.join(rule['resources'])})" for rule in role["rules"])
    return name_of(obj)


def _content(obj):
    annotations = dig(obj, "metadata", "annotations") or {}
    content = {key: value for key, value in obj.items() if key not in ("apiVersion", "kind", "metadata", "status")}
    content |= {
        "labels": labels_of(obj),
        "annotations": {key: value for key, value in annotations.items() if key not in _OF_THE_SERVER + _OF_THE_PLUGIN},
        "owners": sorted(f"{owner['kind']}/{owner['name']}" for owner in owners_of(obj)),
        "finalizers": dig(obj, "metadata", "finalizers"),
    }
    match obj["kind"]:
        case "ClusterServiceVersion":
            content["spec"] = {"replaces": obj["spec"].get("replaces")}
            content["status"] = {key: obj["status"][key] for key in ("phase", "reason")}
        case "OperatorGroup":
            content["status"] = {"namespaces": sorted(dig(obj, "status", "namespaces") or ())}
        case "Service":
            content["spec"] = {key: obj["spec"].get(key) for key in ("ports", "selector")}
        case "CustomResourceDefinition":
            content["spec"] = {"conversion": obj["spec"]["conversion"]}
        case "Deployment":
            for container in obj["spec"]["template"]["spec"]["containers"]:
                container["env"].sort(key=lambda variable: variable["name"])
        case "OperatorCondition":
            obj["spec"]["serviceAccounts"] = sorted(set(obj["spec"]["serviceAccounts"]))
        case "RoleBinding":
            accounts = {f"{item.get('namespace') or namespace_of(obj)}/{item['name']}" for item in obj["subjects"]}
            content["subjects"] = sorted(accounts)
        case "Namespace":
            content["annotations"] = {}
    return {key: value for key, value in content.items() if value}
