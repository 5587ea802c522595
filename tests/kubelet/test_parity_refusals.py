"""The pods that a kubelet refuses for their own spec, with the same phase, reason and cause on both backends."""

import pytest
from builders import failure, pod, thing
from parity import (
    BUILD,
    IMAGE,
    MOUNT,
    NAMED,
    ON_ONE_SHAPE,
    WITH_BROKEN_PODS,
    asking,
    in_group,
    mounting,
    other,
    phase_and_reason,
    refusals,
    sidecar,
)
from project import REPOSITORY, cluster_of

pytestmark = [*ON_ONE_SHAPE, WITH_BROKEN_PODS]


def from_key(field, name):
    return {"env": [{"name": "A", "valueFrom": {field: {"name": name, "key": "absent"}}}]}


@pytest.mark.parametrize(
    ("spec", "phase", "reason", "words"),
    [
        ({"os": {"name": "windows"}}, "Failed", "PodOSNotSupported", "OS field"),
        ({"nodeName": "worker-0", "nodeSelector": {"a": "b"}}, "Failed", "NodeAffinity", "NodeAffinity"),
        (
            {"container": MOUNT, "volumes": [{"name": "v", "secret": {"secretName": "absent"}}]},
            *("Pending", "ContainerCreating", 'FailedMount: secret "absent" not found'),
        ),
        (
            {"container": MOUNT, "volumes": [{"name": "v", "configMap": {"name": "absent"}}]},
            *("Pending", "ContainerCreating", 'FailedMount: configmap "absent" not found'),
        ),
        (
            {"container": {"envFrom": [{"configMapRef": {"name": "absent"}}]}},
            *("Pending", "CreateContainerConfigError", 'configmap "absent" not found'),
        ),
        (
            {"container": from_key("secretKeyRef", "absent")},
            *("Pending", "CreateContainerConfigError", 'secret "absent" not found'),
        ),
        (
            {"container": from_key("configMapKeyRef", "empty")},
            *("Pending", "CreateContainerConfigError", "couldn't find key absent in ConfigMap parity/empty"),
        ),
    ],
    ids=["os", "selector", "secret volume", "configmap volume", "configmap env", "secret env", "key"],
)
def test_a_kubelet_refuses(operator_cluster, spec, phase, reason, words):
    operator_cluster.apply([thing("ConfigMap", "empty"), pod("a", image=IMAGE, **spec)])
    error = failure(operator_cluster.expect_pods, "pod/a")
    assert (error.cause, *phase_and_reason(operator_cluster)) == ("CannotStart", phase, reason)
    assert words in str(error)


def under(expression, **env):
    mount = {"name": "v", "mountPath": "/v", "subPathExpr": expression}
    container = {"volumeMounts": [mount], "env": [{"name": name, "value": value} for name, value in env.items()]}
    return {"container": container, "volumes": [{"name": "v", "emptyDir": {}}]}


def with_sysctl(name, value):
    return {"securityContext": {"sysctls": [{"name": name, "value": value}]}}


def on_host_port(**port):
    return NAMED | {"hostNetwork": True, "container": {"ports": [{"containerPort": 18080, **port}]}}


def required(key, value):
    return {"nodeSelectorTerms": [{"matchExpressions": [{"key": key, "operator": "In", "values": [value]}]}]}


NON_ROOT = {"securityContext": {"runAsNonRoot": True}}
AS_ROOT = {"securityContext": {"runAsUser": 0}}
ROOT_IMAGE, NAMED_USER_IMAGE = "example.test/as-root", "example.test/as-a-name"
INVALID, MISCONFIGURED = ("Pending", "InvalidImageName"), ("Pending", "CreateContainerConfigError")
CREATING = ("Pending", "ContainerCreating")
BREAKS_POLICY = "container's runAsUser breaks non-root policy (pod: "
ABSENT_KEY = {"items": [{"key": "absent", "path": "a"}]}
AFFINITY = {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": required("a", "b")}}
REFUSED_FOR_ITS_SPEC = {
    "upper-case": (
        {"image": "YOUR_IMAGE"},
        *INVALID,
        'Failed to apply default image tag "YOUR_IMAGE": couldn\'t parse image name "YOUR_IMAGE": '
        "invalid reference format: repository name (library/YOUR_IMAGE) must be lowercase",
    ),
    "empty-tag": ({"initContainers": [other("init", image="a.test/b:")]}, *INVALID, '": invalid reference format'),
    "scheme": ({"initContainers": [sidecar(image="https://a.test/b")]}, *INVALID, '": invalid reference format'),
    "short-digest": ({"image": "a.test/b@sha256:" + "a" * 40}, *INVALID, "invalid checksum digest length"),
    "image-id": ({"image": "a" * 64}, *INVALID, "cannot specify 64-byte hexadecimal strings"),
    "root-pod": (AS_ROOT | {"container": NON_ROOT}, *MISCONFIGURED, BREAKS_POLICY),
    "root-init": (NON_ROOT | {"initContainers": [other("init", **AS_ROOT)]}, *MISCONFIGURED, "container: init)"),
    "root-sidecar": (NON_ROOT | {"initContainers": [sidecar(**AS_ROOT)]}, *MISCONFIGURED, BREAKS_POLICY),
    "root-image": (NON_ROOT | {"image": ROOT_IMAGE}, *MISCONFIGURED, "image will run as root (pod: "),
    "named-user": (
        NON_ROOT | {"image": NAMED_USER_IMAGE},
        *MISCONFIGURED,
        "image has non-numeric user (app), cannot verify user is non-root (pod: ",
    ),
    "sysctl": (
        with_sysctl("net/core/somaxconn", "1024"),
        *("Failed", "SysctlForbidden", 'Pod was rejected: forbidden sysctl: "net.core.somaxconn" not allowlisted'),
    ),
    "os-label": (
        {"labels": {"kubernetes.io/os": "windows"}},
        *("Failed", "PodOSSelectorNodeLabelDoesNotMatch", "the `kubernetes.io/os` label doesn't match node label"),
    ),
    "long-fqdn": (
        {"setHostnameAsFQDN": True, "hostname": "h" * 38, "subdomain": "s"},
        *CREATING,
        f"FQDN {'h' * 38}.s.parity.svc.cluster.local is too long (64 characters is the max, 65 characters requested)",
    ),
    "no-variable": (under("$(HOSTNAME)/$(B)/$(A)", A="a", B=""), *MISCONFIGURED, "missing value for B, HOSTNAME"),
    "absolute-path": (under("$(A)", A="/a"), *MISCONFIGURED, "error SubPath `/a` must not be an absolute path"),
    "backward-path": (under("$(A)/b", A=".."), *MISCONFIGURED, "SubPath `../b`: must not contain '..'"),
    "configmap-key": (
        mounting(configMap={"name": "empty", **ABSENT_KEY}),
        *(*CREATING, "configmap references non-existent config key: absent"),
    ),
    "secret-key": (
        mounting(secret={"secretName": "empty", **ABSENT_KEY}),
        *(*CREATING, "references non-existent secret key: absent"),
    ),
}
REFUSED_BY_ITS_NAMED_NODE = {
    name: (NAMED | spec, *outcome)
    for name, (spec, *outcome) in {
        "cpu": ({"container": asking(cpu="900")}, "Failed", "OutOfcpu", "resource: cpu, requested: 900000, used: "),
        "memory": ({"container": asking(memory="1Pi")}, "Failed", "OutOfmemory", f"requested: {2**50}, used: "),
        "disk": (
            {"container": asking(**{"ephemeral-storage": "1P"})},
            *("Failed", "OutOfephemeral-storage", f"requested: {10**15}, used: 0"),
        ),
        "huge-pages": (
            {"container": asking(memory="4Mi", **{"hugepages-2Mi": "1Ti"})},
            *("Failed", "OutOfhugepages-2Mi", f"requested: {2**40}, used: 0"),
        ),
        "init-peak": (
            {"initContainers": [sidecar(**asking(cpu="600")), other("init", **asking(cpu="500"))]},
            *("Failed", "OutOfcpu", "requested: 1100000,"),
        ),
        "sidecar-sum": (
            {
                "initContainers": [other("init", **asking(cpu="700")), sidecar(**asking(cpu="600"))],
                "container": asking(cpu="200"),
            },
            *("Failed", "OutOfcpu", "requested: 800000,"),
        ),
        "overhead": (
            {"runtimeClassName": "heavy", "container": asking(cpu="1m")},
            *("Failed", "OutOfcpu", "requested: 900001,"),
        ),
        "pod-level": (asking(cpu="901") | {"container": asking(cpu="1")}, "Failed", "OutOfcpu", "requested: 901000,"),
        "critical": (
            {"priorityClassName": "system-node-critical", "container": asking(cpu="900")},
            *("Failed", "UnexpectedAdmissionError", "no set of running pods found to reclaim resources: [(res: cpu"),
        ),
        "host-port": (
            {"container": {"ports": [{"containerPort": 80, "hostPort": 18080, "hostIP": "127.0.0.1"}]}},
            *("Failed", "NodePorts", "Predicate NodePorts failed: node(s) didn't have free ports for the requested"),
        ),
        "affinity": (
            {"affinity": AFFINITY},
            *("Failed", "NodeAffinity", "NodeAffinity failed: node(s) didn't match Pod's node affinity/selector"),
        ),
        "no-claim": (
            mounting(persistentVolumeClaim={"claimName": "absent"}),
            *CREATING,
            'PVC parity/absent: failed to fetch PVC from API server: persistentvolumeclaims "absent" not found',
        ),
        "unbound-claim": (
            mounting(persistentVolumeClaim={"claimName": "unbound"}),
            *(*CREATING, "failed to process volumes=[v]: error processing PVC parity/unbound: PVC is not bound"),
        ),
        "far-volume": (
            mounting(persistentVolumeClaim={"claimName": "far"}),
            *(*CREATING, 'MountVolume.NodeAffinity check failed for volume "far" : no matching NodeSelectorTerms'),
        ),
    }.items()
}
ADMITTED = {
    "safe-sysctl": with_sysctl("net.ipv4.ip_local_port_range", "2000 60000"),
    "excused-root": NON_ROOT | {"container": {"securityContext": {"runAsUser": 0, "runAsNonRoot": False}}},
    "longest-fqdn": {"setHostnameAsFQDN": True, "hostname": "h" * 37, "subdomain": "s"},
    "variables": under("$(A)/$(KUBERNETES_SERVICE_PORT)/$$(B)", A="a"),
    "other-protocol": on_host_port(protocol="UDP"),
    "unheard-of-resource": NAMED | {"container": asking(**{"example.test/unheard-of": "1"})},
}


def built_as(user):
    return {"build": {"context": REPOSITORY / "tests/fixtures/user", "args": {"WHO": user}}, "user": user}


@pytest.mark.operator_cluster(
    images={IMAGE: {"build": BUILD}, ROOT_IMAGE: built_as("0:5"), NAMED_USER_IMAGE: built_as("app")}
)
def test_a_kubelet_refuses_each_of_these_and_admits_their_neighbours(operator_cluster):
    storage = {"accessModes": ["ReadWriteOnce"], "storageClassName": ""}
    far = {"capacity": {"storage": "1Mi"}, "local": {"path": "/tmp"}, "nodeAffinity": {"required": required("a", "b")}}
    claim = storage | {"resources": {"requests": {"storage": "1Mi"}}}
    operator_cluster.apply(thing("PersistentVolume", "far", spec=storage | far))
    operator_cluster.expect_object("pv/far", {"status": {"phase": "Available"}})  # Else binding waits for a resync.
    operator_cluster.apply(
        [
            thing("ConfigMap", "empty"),
            thing("Secret", "empty"),
            thing("RuntimeClass", "heavy", "node.k8s.io/v1", handler="runc", overhead={"podFixed": {"cpu": "900"}}),
            thing(
                "StorageClass",
                "late",
                "storage.k8s.io/v1",
                provisioner="example.test/none",
                volumeBindingMode="WaitForFirstConsumer",
            ),
            thing("PersistentVolumeClaim", "far", spec=claim | {"volumeName": "far"}),
            thing("PersistentVolumeClaim", "unbound", spec=claim | {"storageClassName": "late"}),
            *(in_group("admitted", name, spec) for name, spec in (ADMITTED | {"holder": on_host_port()}).items()),
        ]
    )
    operator_cluster.expect_pods("group=admitted", count=len(ADMITTED) + 1)
    operator_cluster.expect_object("pvc/far", {"status": {"phase": "Bound"}})
    assert refusals(operator_cluster, REFUSED_FOR_ITS_SPEC | REFUSED_BY_ITS_NAMED_NODE) == {}


def test_a_refused_image_name_can_be_mended_in_place(operator_cluster):
    local = {"imagePullPolicy": "IfNotPresent"}
    operator_cluster.apply(pod("a", image="YOUR_IMAGE", container=local))
    operator_cluster.expect_event("InvalidImageName")
    operator_cluster.apply(pod("a", image=IMAGE, container=local))
    operator_cluster.expect_pods("pod/a")


@pytest.mark.parametrize(
    ("shared", "sysctl", "namespace"),
    [("hostNetwork", "net.ipv4.tcp_syncookies", "net"), ("hostIPC", "kernel.shm_rmid_forced", "ipc")],
)
def test_a_safe_sysctl_is_refused_in_a_namespace_of_the_host(operator_cluster, shared, sysctl, namespace):
    spec = with_sysctl(sysctl, "1") | {shared: True}
    if cluster_of(operator_cluster).request.version.minor >= 29:  # The API server then refuses it before any kubelet.
        operator_cluster.apply(pod("a", image=IMAGE, **spec), refused=f"may not be specified when '{shared}' is true")
    else:
        row = (spec, "Failed", "SysctlForbidden", f'"{sysctl}" not allowed with host {namespace} enabled')
        assert refusals(operator_cluster, {"a": row}) == {}
