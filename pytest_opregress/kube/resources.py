"""Where each kind of object lives in the API."""

from dataclasses import dataclass, field
from urllib.parse import quote

from pytest_opregress.kube.objects import Object, controller_of

_UNDER_K8S_IO = (
    *("admissionregistration", "apiextensions", "apiregistration", "auditregistration", "authentication"),
    *("authorization", "certificates", "coordination", "discovery", "events", "flowcontrol.apiserver"),
    *("internal.apiserver", "networking", "node", "rbac.authorization", "resource", "scheduling"),
    *("settings", "storage", "storagemigration"),
)
_BUILT_IN_GROUPS = {"", "apps", "autoscaling", "batch", "extensions", "policy"}
_BUILT_IN_GROUPS |= {f"{name}.k8s.io" for name in _UNDER_K8S_IO}


@dataclass(frozen=True)
class Resource:
    """A kind at one API version. Discovery's extra fields are not compared, so `PODS` equals what it finds."""

    api_version: str
    kind: str
    plural: str
    namespaced: bool = True
    short_names: tuple[str, ...] = field(default=(), compare=False)
    verbs: tuple[str, ...] = field(default=(), compare=False)
    has_status: bool = field(default=False, compare=False)  # whether its status is a subresource

    @property
    def group(self) -> str:
        return group_of(self.api_version)

    @property
    def crd_name(self) -> str:
        return f"{self.plural}.{self.group}"

    def is_kind_of(self, obj: Object) -> bool:
        """Whether the object is of this kind, at any version. The group counts, since kinds can share a name."""
        return obj.get("kind") == self.kind and group_of(str(obj.get("apiVersion"))) == self.group

    def path(self, namespace: str | None = None, name: str | None = None, subresource: str = "") -> str:
        parts = ["namespaces", namespace] if namespace and self.namespaced else []
        parts += [self.plural, name or "", subresource]
        return api_root(self.api_version) + "".join(f"/{quote(part, safe='')}" for part in parts if part)

    def answers_to(self, spelling: str) -> bool:
        """Reads a kind as kubectl does: in any case, singular, plural or short, with or without its group."""
        name, _, suffix = spelling.lower().partition(".")
        suffixes = ("", self.group, f"{version_of(self.api_version)}.{self.group}")
        return name in (self.kind.lower(), self.plural, *self.short_names) and suffix in suffixes


def group_of(api_version: str) -> str:
    return api_version.rpartition("/")[0]


def version_of(api_version: str) -> str:
    return api_version.rpartition("/")[2]


def kind_with_group(obj: Object) -> str:
    """The `Kind.group` of an object or an owner reference, as kubectl takes it."""
    return ".".join(filter(None, (obj["kind"], group_of(obj["apiVersion"]))))


def is_built_in(api_version: str) -> bool:
    return group_of(api_version) in _BUILT_IN_GROUPS


def is_derived(obj: Object) -> bool:
    """Whether Kubernetes keeps the object as a record of another, such as a Deployment's ReplicaSet."""
    owner = controller_of(obj)
    is_record = obj["kind"] in ("ReplicaSet", "ControllerRevision", "EndpointSlice")
    return is_record and bool(owner) and is_built_in(owner["apiVersion"])


def api_root(api_version: str) -> str:
    return f"/{'apis' if '/' in api_version else 'api'}/{quote(api_version)}"


PODS = Resource("v1", "Pod", "pods")
NODES = Resource("v1", "Node", "nodes", namespaced=False)
NAMESPACES = Resource("v1", "Namespace", "namespaces", namespaced=False)
EVENTS = Resource("v1", "Event", "events")
SECRETS = Resource("v1", "Secret", "secrets")
CONFIG_MAPS = Resource("v1", "ConfigMap", "configmaps")
SERVICE_ACCOUNTS = Resource("v1", "ServiceAccount", "serviceaccounts")
QUOTAS = Resource("v1", "ResourceQuota", "resourcequotas")
SERVICES = Resource("v1", "Service", "services")
ENDPOINTS = Resource("v1", "Endpoints", "endpoints")
CLAIMS = Resource("v1", "PersistentVolumeClaim", "persistentvolumeclaims")
VOLUMES = Resource("v1", "PersistentVolume", "persistentvolumes", namespaced=False)
DEPLOYMENTS = Resource("apps/v1", "Deployment", "deployments")
REPLICA_SETS = Resource("apps/v1", "ReplicaSet", "replicasets")
DAEMON_SETS = Resource("apps/v1", "DaemonSet", "daemonsets")
STATEFUL_SETS = Resource("apps/v1", "StatefulSet", "statefulsets")
REVISIONS = Resource("apps/v1", "ControllerRevision", "controllerrevisions")
REPLICATION_CONTROLLERS = Resource("v1", "ReplicationController", "replicationcontrollers")
JOBS = Resource("batch/v1", "Job", "jobs")
LEASES = Resource("coordination.k8s.io/v1", "Lease", "leases")
CRDS = Resource("apiextensions.k8s.io/v1", "CustomResourceDefinition", "customresourcedefinitions", namespaced=False)
API_SERVICES = Resource("apiregistration.k8s.io/v1", "APIService", "apiservices", namespaced=False)
NETWORK_POLICIES = Resource("networking.k8s.io/v1", "NetworkPolicy", "networkpolicies")
RBAC = "rbac.authorization.k8s.io"
ROLES = Resource(f"{RBAC}/v1", "Role", "roles")
ROLE_BINDINGS = Resource(f"{RBAC}/v1", "RoleBinding", "rolebindings")
CLUSTER_ROLES = Resource(f"{RBAC}/v1", "ClusterRole", "clusterroles", namespaced=False)
CLUSTER_ROLE_BINDINGS = Resource(f"{RBAC}/v1", "ClusterRoleBinding", "clusterrolebindings", namespaced=False)
ACCESS_REVIEWS = Resource("authorization.k8s.io/v1", "SubjectAccessReview", "subjectaccessreviews", namespaced=False)
_ADMISSION = "admissionregistration.k8s.io/v1"
MUTATING_WEBHOOKS = Resource(
    _ADMISSION, "MutatingWebhookConfiguration", "mutatingwebhookconfigurations", namespaced=False
)
VALIDATING_WEBHOOKS = Resource(
    _ADMISSION, "ValidatingWebhookConfiguration", "validatingwebhookconfigurations", namespaced=False
)
SERVICE_VERSIONS = Resource(
    "operators.coreos.com/v1alpha1",
    "ClusterServiceVersion",
    "clusterserviceversions",
    short_names=("csv", "csvs"),
    has_status=True,
)
OPERATOR_GROUPS = Resource(
    "operators.coreos.com/v1", "OperatorGroup", "operatorgroups", short_names=("og",), has_status=True
)
