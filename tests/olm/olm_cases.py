"""The bundles that both the real OLM and the imitation are given."""

import copy

from builders import thing, widget_crd
from bundles import OWNS_WIDGETS, conversion, csv, may, operator, webhook

SERVER = "example.test/python"
RBAC = "rbac.authorization.k8s.io/v1"
OWNS = {"customresourcedefinitions": OWNS_WIDGETS}
CERTS = "/tmp/k8s-webhook-server/serving-certs"
API = {"name": "extras", "group": "extra.test", "version": "v1", "kind": "Extra", "deploymentName": "op"}
PROXY = {"httpsProxy": "http://proxy.example.test:3128", "noProxy": "example.test"}


def serving():
    container = {
        "command": ["python", "/server.py", "9443", CERTS],
        "readinessProbe": {"tcpSocket": {"port": 9443}, "periodSeconds": 1},
        "volumeMounts": [{"name": "cert", "mountPath": CERTS}],
    }
    volumes = [{"name": "cert", "secret": {"secretName": "absent"}}]
    return {"deployments": [operator(image=SERVER, container=container, volumes=volumes)]}


def two_versions():
    crd = widget_crd()
    crd["spec"]["versions"].append(crd["spec"]["versions"][0] | {"name": "v1beta1", "storage": False})
    return crd


def on_widgets(kind):
    return webhook(kind, "example.test", "widgets", webhookPath="/review")


_SHIPPED = [
    widget_crd(),
    thing("Secret", "login", stringData={"a": "b"}),
    thing("Service", "metrics", spec={"ports": [{"port": 8443}], "selector": {"app": "op"}}),
    thing("ClusterRole", "reader", RBAC, rules=may("get", "pods")[0]["rules"]),
    thing("ServiceAccount", "op", imagePullSecrets=[{"name": "login"}]),
]
_OWN_PROXY = operator(container={"env": [{"name": "HTTPS_PROXY", "value": "own"}, {"name": "A", "value": "b"}]})

# Each has the options of `install`, and the objects of each release in turn.
INSTALLS = {
    "own-namespace": (
        {"install_mode": "OwnNamespace"},
        [csv(install={"deployments": [operator(), operator("extra")]}, **OWNS), thing("ConfigMap", "old"), *_SHIPPED],
        [csv("2.0.0", install={"permissions": may("get", "secrets")}, **OWNS), thing("ConfigMap", "new"), *_SHIPPED],
    ),
    "all-namespaces": (
        {},
        [csv(annotations={"flavour": "plain"}, install={"clusterPermissions": may("list", "nodes", "other")})],
        [csv("2.0.0", install={"clusterPermissions": may("*", "configmaps")})],
    ),
    "webhooks": (
        {"target_namespaces": ["a", "b"]},
        *(
            [csv(version, install=serving(), webhookdefinitions=list(map(on_widgets, kinds)), **OWNS), widget_crd()]
            for version, kinds in {
                "1.0.0": ["ValidatingAdmissionWebhook", "MutatingAdmissionWebhook"],
                "2.0.0": ["ValidatingAdmissionWebhook"],
            }.items()
        ),
    ),
    "conversion-and-api": (
        {},
        [
            csv(
                modes=["AllNamespaces"],
                install=serving(),
                webhookdefinitions=[conversion()],
                apiservicedefinitions={"owned": [API | {"containerPort": 9443}]},
                **OWNS,
            ),
            two_versions(),
        ],
    ),
    "proxy": ({"install_mode": "SingleNamespace"}, [csv(install={"deployments": [_OWN_PROXY]})]),
}

_GEESE = {"required": [{"name": "geese.example.test", "version": "v1", "kind": "Goose"}]}
# Each CSV is created, and gets no Deployment.
UNSUCCESSFUL = {
    "unsupported-mode": csv(modes=["OwnNamespace"]),
    "repeated-mode": csv(installModes=[{"type": "AllNamespaces", "supported": True}] * 2),
    "newer-kubernetes": csv(minKubeVersion="1.99.0"),
    "missing-crd": csv(customresourcedefinitions=_GEESE),
    "missing-api": csv(nativeAPIs=[{"group": "example.test", "version": "v1", "kind": "Goose"}]),
    "webhook-on-all": csv(webhookdefinitions=[webhook(group="*")]),
    "repeated-webhook": csv(webhookdefinitions=[webhook(), webhook()]),
    "invalid-deployment": csv(install={"deployments": [operator(restartPolicy="Never")]}),
}

_DESCRIBED = {
    "displayName": "a",
    "description": "a",
    "resources": [{"kind": "Pod", "name": "a", "version": "v1"}],
    "specDescriptors": [{"path": "a", "displayName": "a", "description": "a", "value": "YQ==", "x-descriptors": ["a"]}],
    "statusDescriptors": [{"path": "a"}],
    "actionDescriptors": [{"path": "a"}],
}
_SELECTOR = {"matchLabels": {"a": "b"}, "matchExpressions": [{"key": "a", "operator": "In", "values": ["b"]}]}
_FULL_CSV = csv(
    install={"clusterPermissions": may("get", "nodes"), "deployments": [operator() | {"label": {"a": "b"}}]},
    customresourcedefinitions={"owned": [OWNS_WIDGETS["owned"][0] | _DESCRIBED], **_GEESE},
    apiservicedefinitions={"owned": [API | {"containerPort": 443}], "required": [API]},
    webhookdefinitions=[
        conversion()
        | {"containerPort": 443, "timeoutSeconds": 5, "objectSelector": _SELECTOR, "rules": webhook()["rules"]}
        | dict.fromkeys(("webhookPath", "failurePolicy", "matchPolicy", "reinvocationPolicy"), "a")
    ],
    nativeAPIs=[{"group": "", "version": "v1", "kind": "Pod"}],
    relatedImages=[{"name": "a", "image": "a"}],
    cleanup={"enabled": False},
    icon=[{"base64data": "", "mediatype": ""}],
    links=[{"name": "a", "url": "a"}],
    maintainers=[{"name": "a", "email": "a"}],
    provider={"name": "a", "url": "a"},
    selector=_SELECTOR,
    labels={"a": "b"},
    **dict.fromkeys(("keywords", "skips"), ("a",)),
    **dict.fromkeys(("replaces", "minKubeVersion", "maturity", "description"), "a"),
)


def spoiled_csvs():
    """A CSV with every field, and copies in which one field is left out, is a word, or is a number."""
    yield "whole", _FULL_CSV
    for *way, key in _paths(_FULL_CSV["spec"], ("spec",)):
        for change, value in {"absent": None, "word": "a word", "number": 70000}.items():
            holder = spoiled = copy.deepcopy(_FULL_CSV)
            for part in way:
                holder = holder[part]
            holder[key] = value
            yield f"{'.'.join(map(str, (*way[1:], key)))} {change}", spoiled


def _paths(value, path):
    """The API server judges a pod's template when the Deployment is made, so it is not gone into."""
    if isinstance(value, list):
        yield from _paths(value[0], (*path, 0))
    elif isinstance(value, dict) and path[-1] != "template":
        for key, inner in value.items():
            yield (*path, key)
            yield from _paths(inner, (*path, key))
