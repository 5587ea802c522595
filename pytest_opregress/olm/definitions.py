"""OLM's kinds, for a cluster that lacks them. The schema of a CSV takes and refuses what OLM's own does."""

from pytest_opregress.kube.crds import OPEN_SCHEMA, crd_of, schema_with
from pytest_opregress.kube.objects import Addition, Object, annotations_of, with_annotations
from pytest_opregress.kube.resources import OPERATOR_GROUPS, SERVICE_VERSIONS, Resource

CONDITIONS = Resource(
    "operators.coreos.com/v2", "OperatorCondition", "operatorconditions", short_names=("condition",), has_status=True
)
_MARK = "opregress.test/imitation"
_COLUMNS = {
    "Display": ".spec.displayName",
    "Version": ".spec.version",
    "Replaces": ".spec.replaces",
    "Phase": ".status.phase",
}


def _record(*required: str, **properties: Object) -> Object:
    """A required field that is not among the properties is a text."""
    schema = {"type": "object", "properties": dict.fromkeys(required, _TEXT) | properties}
    return schema | ({"required": list(required)} if required else {})


def _list(items: Object) -> Object:
    return {"type": "array", "items": items}


_TEXT: Object = {"type": "string"}
_FLAG: Object = {"type": "boolean"}
_NUMBER: Object = {"type": "integer", "format": "int32"}
_TEXTS = _list(_TEXT)
_LABELS = {"type": "object", "additionalProperties": _TEXT}
_SELECTOR = _record(matchLabels=_LABELS, matchExpressions=_list(_record("key", "operator", values=_TEXTS)))
_DESCRIPTORS = _list(
    _record("path", displayName=_TEXT, description=_TEXT, value=_TEXT | {"format": "byte"}, **{"x-descriptors": _TEXTS})
)
_FOR_THE_CONSOLE = {
    "displayName": _TEXT,
    "description": _TEXT,
    "resources": _list(_record("kind", "name", "version")),
    **dict.fromkeys(("specDescriptors", "statusDescriptors", "actionDescriptors"), _DESCRIPTORS),
}
_CRDS = _list(_record("name", "version", "kind", **_FOR_THE_CONSOLE))
_APIS = _list(
    _record("name", "group", "version", "kind", deploymentName=_TEXT, containerPort=_NUMBER, **_FOR_THE_CONSOLE)
)
_RULE = _record(
    "verbs", **dict.fromkeys(("verbs", "apiGroups", "resources", "resourceNames", "nonResourceURLs"), _TEXTS)
)
_PERMISSIONS = _list(_record("serviceAccountName", "rules", rules=_list(_RULE)))
# The API server judges the rest of a Deployment when that is made.
_DEPLOYMENT_SPEC = OPEN_SCHEMA | _record(
    "selector", "template", selector=_SELECTOR, template=OPEN_SCHEMA, replicas=_NUMBER
)
_DEPLOYMENTS = _list(_record("name", "spec", label=_LABELS, spec=_DEPLOYMENT_SPEC))
_STRATEGY = _record("deployments", deployments=_DEPLOYMENTS, permissions=_PERMISSIONS, clusterPermissions=_PERMISSIONS)
_WEBHOOK = _record(
    *("type", "generateName", "sideEffects", "admissionReviewVersions"),
    type=_TEXT | {"enum": ["ValidatingAdmissionWebhook", "MutatingAdmissionWebhook", "ConversionWebhook"]},
    admissionReviewVersions=_TEXTS,
    containerPort=_NUMBER | {"default": 443, "minimum": 1, "maximum": 65535},
    targetPort={"x-kubernetes-int-or-string": True},
    timeoutSeconds=_NUMBER,
    conversionCRDs=_TEXTS,
    objectSelector=_SELECTOR,
    rules=_list(_record(scope=_TEXT, **dict.fromkeys(("apiGroups", "apiVersions", "operations", "resources"), _TEXTS))),
    **dict.fromkeys(("deploymentName", "webhookPath", "failurePolicy", "matchPolicy", "reinvocationPolicy"), _TEXT),
)
_CSV_SPEC = _record(
    *("displayName", "install"),
    install=_record("strategy", spec=_STRATEGY),
    installModes=_list(_record("type", "supported", supported=_FLAG)),
    customresourcedefinitions=_record(owned=_CRDS, required=_CRDS),
    apiservicedefinitions=_record(owned=_APIS, required=_APIS),
    webhookdefinitions=_list(_WEBHOOK),
    nativeAPIs=_list(_record("group", "version", "kind")),
    relatedImages=_list(_record("name", "image")),
    cleanup=_record("enabled", enabled=_FLAG),
    icon=_list(_record("base64data", "mediatype")),
    links=_list(_record(name=_TEXT, url=_TEXT)),
    maintainers=_list(_record(name=_TEXT, email=_TEXT)),
    provider=_record(name=_TEXT, url=_TEXT),
    selector=_SELECTOR,
    **dict.fromkeys(("labels", "annotations"), _LABELS),
    **dict.fromkeys(("keywords", "skips"), _TEXTS),
    **dict.fromkeys(("version", "replaces", "minKubeVersion", "maturity", "description"), _TEXT),
)


def definitions() -> dict[Resource, Object]:
    crds = {
        SERVICE_VERSIONS: crd_of(SERVICE_VERSIONS, schema_with(_CSV_SPEC)),
        OPERATOR_GROUPS: crd_of(OPERATOR_GROUPS, OPEN_SCHEMA),
        CONDITIONS: crd_of(CONDITIONS, OPEN_SCHEMA, {"v1": OPEN_SCHEMA}),
    }
    columns = [{"name": name, "type": "string", "jsonPath": field} for name, field in _COLUMNS.items()]
    crds[SERVICE_VERSIONS]["spec"]["versions"][0]["additionalPrinterColumns"] = columns
    return {resource: Addition(with_annotations(crd, {_MARK: "true"})) for resource, crd in crds.items()}


def is_an_imitation(crd: Object) -> bool:
    return _MARK in annotations_of(crd)
