"""Generates pods, namespaces, SCCs and grants. Any change to what it yields outdates `scc_answers.txt`.

Objects are in the form in which Go writes them, so that they can be compared whole.
"""

import copy
import random

from pytest_opregress.platforms.openshift.scc.defaults import default_sccs

RELEASE = 20
COUNT = 2000
UID_RANGE, GROUPS, MCS = (f"openshift.io/sa.scc.{key}" for key in ("uid-range", "supplemental-groups", "mcs"))
IDS = [0, 1, 999, 1000, 5000, 5009, 5010, 65534, 65535, 1000649999, 1000650000, 1000650000, 1000659999, 1000660000]
CAPABILITIES = ["NET_BIND_SERVICE", "SETUID", "NET_ADMIN", "CHOWN", "KILL", "MKNOD", "CAP_SYS_ADMIN", "ALL", "all"]
PROFILES = ["runtime/default", "docker/default", "unconfined", "localhost/a", "localhost/", "unheard-of"]
SYSCTLS = [
    *("kernel.shm_rmid_forced", "kernel.msgmax", "net.core.somaxconn", "net.ipv4.tcp_rmem"),
    *("net.ipv4.tcp_syncookies", "net.ipv4.tcp_fin_timeout", "net.ipv4.ip_unprivileged_port_start"),
]
BAD_BLOCKS = ["", "x", "5000", "5000/", "5000/x", "5000:10", "-5/10", "99999999999/1", "5000/10,", " 5000/ 10 more"]
SELINUX = [
    {},
    {"level": "s0:c26,c0"},
    {"level": "s0:c0,c26"},
    {"level": "s0"},
    {"type": "spc_t"},
    {"level": "s0:c26,c0", "type": "container_engine_t"},
    {"level": "s1:c26,c0", "role": "object_r", "user": "system_u"},
]
NAMESPACE_FILE = {"path": "namespace", "fieldRef": {"apiVersion": "v1", "fieldPath": "metadata.namespace"}}
PROJECTIONS = [
    {"serviceAccountToken": {"path": "token", "expirationSeconds": 3607}},
    {"configMap": {"name": "kube-root-ca.crt", "items": [{"key": "ca.crt", "path": "ca.crt"}]}},
    {"configMap": {"name": "openshift-service-ca.crt", "items": [{"key": "service-ca.crt", "path": "service-ca.crt"}]}},
    {"downwardAPI": {"items": [NAMESPACE_FILE]}},
]
OTHER_PROJECTIONS = [
    {"serviceAccountToken": {"path": "token", "audience": "vault", "expirationSeconds": 600}},
    {"configMap": {"name": "kube-root-ca.crt"}},
    {"configMap": {"name": "settings"}},
    {"downwardAPI": {"items": [NAMESPACE_FILE | {"path": "elsewhere"}]}},
    {"secret": {"name": "s"}},
]
VOLUMES = [
    *({source: {}} for source in ("emptyDir", "secret", "configMap", "downwardAPI", "ephemeral", "image", "storageos")),
    *[{"hostPath": {"path": "/var/log"}}] * 4,
    {"hostPath": {"path": "/"}, "emptyDir": {}},
    {"persistentVolumeClaim": {"claimName": "data"}},
    {"csi": {"driver": "d"}},
    {"nfs": {"server": "s", "path": "/"}},
    {"cephfs": {"monitors": ["m"]}},
    {"vsphereVolume": {"volumePath": "p"}},
    {"flexVolume": {"driver": "known"}},
    {"flexVolume": {"driver": "other"}},
]
VOLUME_TYPES = [
    *("secret", "secret", "configMap", "emptyDir", "projected", "downwardAPI", "persistentVolumeClaim"),
    *("hostPath", "nfs", "cephFS", "vsphere", "storageOS", "csi", "*"),
]
SWITCHES = [
    *("allowPrivilegedContainer", "allowHostDirVolumePlugin", "allowHostNetwork", "allowHostPorts"),
    *("allowHostPID", "allowHostIPC", "readOnlyRootFilesystem", "allowPrivilegeEscalation"),
]


class Dice:
    """It draws on `random()` alone, which is the only sequence that Python keeps the same between versions."""

    def __init__(self, seed):
        self.random = random.Random(seed).random

    def chance(self, probability):
        return self.random() < probability

    def one(self, options):
        return copy.deepcopy(options[int(self.random() * len(options))])

    def several(self, options, most=3):
        return [self.one(options) for _ in range(1 + int(self.random() * most))]

    def some(self, probability, **fields):
        return {key: value for key, value in fields.items() if self.chance(probability)}


def creation(number):
    """The mutating pass over a new pod."""
    dice = Dice(number)
    custom = [_scc(dice, name) for name in ("own", "agent", "z-last") if dice.chance(0.4)]
    sccs = default_sccs(RELEASE) + custom
    names = sorted(scc["metadata"]["name"] for scc in sccs)
    share = dice.one([0, 0.1, 0.2, 0.5])
    grants = {who: [name for name in names if dice.chance(share)] for who in ("serviceaccount", "user")}
    grants["serviceaccount"] += [scc["metadata"]["name"] for scc in custom if dice.chance(0.7)]
    grants["serviceaccount"] += [name for name in ("restricted-v2", "restricted-v3") if dice.chance(0.6)]
    pod = _pod(dice, names)
    return {"pod": pod, "namespace": _namespace(dice), "sccs": sccs, "grants": grants, "mutate": True}


def sequel(number, case, admitted):
    """What may happen next to an admitted pod: the validating pass, perhaps after a webhook's change, or an update."""
    dice, pod = Dice(COUNT + number), copy.deepcopy(admitted)
    metadata, spec = pod["metadata"], pod["spec"]
    annotations = metadata.setdefault("annotations", {})
    case = case | {"pod": pod, "mutate": False}
    if dice.chance(0.5):
        case |= {"old": admitted, "mutate": dice.chance(0.7)}
    if dice.chance(0.3):
        case["grants"] = {who: [name for name in names if dice.chance(0.5)] for who, names in case["grants"].items()}
    match dice.one(["nothing", "sidecar", "label", "finalizer", "network", "required", "chosen", "debugger"]):
        case "sidecar":
            spec["containers"].append(_container(dice, "sidecar", 0.1))
        case "label":
            metadata["labels"] = {"tier": "web"}
        case "finalizer":
            metadata["finalizers"] = ["example.com/hold"]
        case "network":
            annotations["k8s.ovn.org/pod-networks"] = "{}"
        case "required":
            annotations["openshift.io/required-scc"] = dice.one(["restricted-v2", "privileged"])
        case "chosen":
            annotations["openshift.io/scc"] = dice.one(["restricted-v2", "privileged", "gone"])
        case "debugger":
            spec["ephemeralContainers"] = [*spec.get("ephemeralContainers", []), _container(dice, "debugger", 0.1)]
            case |= {"old": admitted, "subresource": "ephemeralcontainers", "mutate": dice.chance(0.8)}
    if not annotations:
        del metadata["annotations"]
    return case


def _namespace(dice):
    annotations = {UID_RANGE: "1000650000/10000", GROUPS: "1000650000/10000", MCS: "s0:c26,c0"}
    annotations |= dice.some(0.08, **{UID_RANGE: "5000-5009", GROUPS: "5000/10,1000-65534"})
    annotations |= dice.some(0.015, **{UID_RANGE: dice.one(BAD_BLOCKS), GROUPS: dice.one(BAD_BLOCKS)})
    annotations |= dice.some(0.003, **{MCS: ""})
    kept = {key: value for key, value in annotations.items() if not dice.chance(0.1 if key == GROUPS else 0.003)}
    return {"metadata": {"name": "shop", "annotations": kept}}


def _pod(dice, scc_names):
    boldness = dice.one([0.02, 0.06, 0.12, 0.25])
    context = _identity(dice, boldness) | dice.some(
        boldness,
        fsGroup=dice.one(IDS),
        supplementalGroups=dice.several(IDS),
        sysctls=[{"name": name, "value": "1"} for name in dice.several(SYSCTLS, 2)],
    )
    sources = dice.several(VOLUMES) if dice.chance(0.35) else []
    if dice.chance(0.7):
        sources.append({"projected": {"sources": PROJECTIONS + dice.one([[], [dice.one(OTHER_PROJECTIONS)]])}})
    spec = {
        "serviceAccountName": "app",
        "serviceAccount": "app",
        "securityContext": context,
        "containers": [_container(dice, name, boldness) for name in dice.one([["main"], ["main", "second"]])],
        **dice.some(0.2, initContainers=[_container(dice, "init", boldness)], hostUsers=dice.chance(0.15)),
        **dice.some(0.04, ephemeralContainers=[_container(dice, "debug", boldness)]),
        **dice.some(0.02, os={"name": dice.one(["windows", "linux"])}),
        **dice.some(0.07, hostNetwork=True),
        **dice.some(0.03, hostPID=True, hostIPC=True),
    }
    if sources:
        spec["volumes"] = [{"name": f"v{index}"} | source for index, source in enumerate(sources)]
    metadata = {"name": "web", "namespace": "shop", "creationTimestamp": None}
    candidates = {
        "openshift.io/required-scc": dice.one([*scc_names, "absent"]),
        "openshift.io/scc": dice.one(scc_names),
        "seccomp.security.alpha.kubernetes.io/pod": dice.one(["", *PROFILES]),
        "container.seccomp.security.alpha.kubernetes.io/main": dice.one(["", *PROFILES]),
    }
    if annotations := dice.some(0.06, **candidates):
        metadata["annotations"] = annotations
    return {"metadata": metadata, "spec": spec, "status": {}}


def _identity(dice, boldness):
    """The settings that both a pod and a container have."""
    profiles = [{"type": kind} for kind in ("RuntimeDefault", "RuntimeDefault", "Unconfined", "Localhost")]
    return dice.some(boldness / 2, seLinuxOptions=dice.one(SELINUX)) | dice.some(
        boldness,
        runAsUser=dice.one([0, 0, *IDS]),
        runAsGroup=dice.one(IDS),
        runAsNonRoot=dice.chance(0.6),
        seccompProfile=dice.one([*profiles, {"type": "Localhost", "localhostProfile": "a"}]),
    )


def _container(dice, name, boldness):
    context = _identity(dice, boldness) | dice.some(
        boldness,
        privileged=dice.chance(0.4),
        capabilities=dice.some(0.6, add=dice.several(CAPABILITIES, 2), drop=dice.several(CAPABILITIES)),
        readOnlyRootFilesystem=dice.chance(0.5),
        allowPrivilegeEscalation=dice.chance(0.6),
    )
    container = {"name": name, "image": "app", "resources": {}}
    if context or dice.chance(0.2):
        container["securityContext"] = context
    return container | dice.some(boldness, ports=[{"containerPort": 80} | dice.some(0.5, hostPort=8080)])


def _scc(dice, name):
    """One that OpenShift would store, though it may lack what a pod needs of it."""
    users = [{"type": kind} for kind in ("RunAsAny", "RunAsAny", "MustRunAsNonRoot", "MustRunAsRange")]
    users += [{"type": "MustRunAs", "uid": 1000}, {"type": "MustRunAsRange", "uidRangeMin": 0, "uidRangeMax": 5009}]
    incomplete = [
        {"type": "MustRunAs"},
        *({"type": "MustRunAsRange", end: 5} for end in ("uidRangeMin", "uidRangeMax")),
    ]
    groups = [{}, {"type": "RunAsAny"}, {"type": "MustRunAs"}]
    groups += [{"type": "MustRunAs", "ranges": [{"min": 5000, "max": 5009}, {"max": 1000}]}]
    scc = {
        "metadata": {"name": name, "creationTimestamp": None},
        "runAsUser": dice.one(incomplete if dice.chance(0.01) else users),
        "seLinuxContext": {"type": dice.one(["RunAsAny", "MustRunAs"])}
        | dice.some(0.3, seLinuxOptions=dice.one(SELINUX)),
        **dice.some(0.5, **{key: dice.chance(0.5) for key in SWITCHES}),
        **dice.some(0.7, fsGroup=dice.one(groups), supplementalGroups=dice.one(groups)),
        **dice.some(0.7, volumes=dice.several(VOLUME_TYPES, 8) if dice.chance(0.9) else []),
        **dice.some(0.5, seccompProfiles=dice.several(["*", "*", *PROFILES]), priority=dice.one([0, 1, 10, 11])),
        **dice.some(0.15, userNamespaceLevel=dice.one(["AllowHostLevel", "RequirePodLevel"])),
        **dice.some(0.1, users=[dice.one(["alice", "system:serviceaccount:shop:app", "bob"])]),
        **dice.some(0.1, groups=[dice.one(["system:serviceaccounts:shop", "system:serviceaccounts:other"])]),
        **dice.some(
            0.3,
            defaultAllowPrivilegeEscalation=dice.chance(0.5),
            defaultAddCapabilities=dice.several(CAPABILITIES, 2),
            allowedCapabilities=dice.several(["*", "*", *CAPABILITIES]),
            allowedUnsafeSysctls=[dice.one(["kernel.msg*", "net.core.somaxconn"])],
            forbiddenSysctls=[dice.one(["net.ipv4.*", "kernel.shm_rmid_forced"])],
        ),
    }
    if scc.get("allowPrivilegeEscalation") is False and "defaultAllowPrivilegeEscalation" in scc:
        scc["defaultAllowPrivilegeEscalation"] = False
    addable = scc.get("defaultAddCapabilities", []) + scc.get("allowedCapabilities", [])
    if "*" not in addable and dice.chance(0.5):
        scc["requiredDropCapabilities"] = [name for name in dice.several(CAPABILITIES) if name not in addable]
    if dice.chance(0.2):
        scc["volumes"] = [*scc.get("volumes", ["*"]), "flexVolume"]
        scc["allowedFlexVolumes"] = [{"driver": "known"}]
    return scc
