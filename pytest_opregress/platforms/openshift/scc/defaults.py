"""The SCCs of a new cluster, and the rights to use them. OpenShift's other operators add more, which are left out."""

import copy

from pytest_opregress.kube.objects import Object, name_of
from pytest_opregress.kube.resources import RBAC
from pytest_opregress.platforms.openshift.scc.validation import with_defaults

_ROLE_PREFIX = "system:openshift:scc:"
_ANY = {"type": "RunAsAny"}
_MUST = {"type": "MustRunAs"}
_VOLUMES = ["configMap", "downwardAPI", "emptyDir", "persistentVolumeClaim", "projected", "secret"]
_VOLUMES_SINCE = {"ephemeral": 12, "csi": 13, "image": 20}

_RESTRICTED: Object = {
    "runAsUser": {"type": "MustRunAsRange"},
    "seLinuxContext": _MUST,
    "fsGroup": _MUST,
    "supplementalGroups": _ANY,
    "requiredDropCapabilities": ["KILL", "MKNOD", "SETUID", "SETGID"],
}
# Each constant below is a difference from `restricted`. Its `volumes` add to the volumes that all SCCs allow.
_V2: Object = {
    "allowPrivilegeEscalation": False,
    "requiredDropCapabilities": ["ALL"],
    "allowedCapabilities": ["NET_BIND_SERVICE"],
    "seccompProfiles": ["runtime/default"],
}
_NON_ROOT: Object = {"runAsUser": {"type": "MustRunAsNonRoot"}, "fsGroup": _ANY}
_ANY_UID: Object = {"runAsUser": _ANY, "fsGroup": _ANY, "requiredDropCapabilities": ["MKNOD"]}
_HOST_MOUNT: Object = _ANY_UID | {"allowHostDirVolumePlugin": True, "volumes": ["nfs"]}
_HOST_NETWORK: Object = {"allowHostNetwork": True, "allowHostPorts": True, "supplementalGroups": _MUST}
_HOST_ACCESS: Object = dict.fromkeys(
    ("allowHostDirVolumePlugin", "allowHostNetwork", "allowHostPorts", "allowHostPID", "allowHostIPC"), True
)
_PRIVILEGED: Object = {
    **_ANY_UID,
    **_HOST_ACCESS,
    "allowPrivilegedContainer": True,
    "seLinuxContext": _ANY,
    "requiredDropCapabilities": None,
    **{key: ["*"] for key in ("volumes", "allowedCapabilities", "seccompProfiles", "allowedUnsafeSysctls")},
    "users": ["system:admin", "system:serviceaccount:openshift-infra:build-controller"],
    "groups": ["system:cluster-admins", "system:nodes", "system:masters"],
}
_NESTED: Object = {
    "requiredDropCapabilities": None,
    "allowedCapabilities": ["SETUID", "SETGID"],
    "seccompProfiles": ["*"],
    "seLinuxContext": _MUST | {"seLinuxOptions": {"type": "container_engine_t"}},
}


def default_sccs(release: int) -> list[Object]:
    differences: dict[str, Object] = {
        "restricted": {"groups": ["system:authenticated"] if release < 11 else []},
        "nonroot": _NON_ROOT,
        "anyuid": _ANY_UID | {"priority": 10, "groups": ["system:cluster-admins"]},
        "hostmount-anyuid": _HOST_MOUNT | {"users": ["system:serviceaccount:openshift-infra:pv-recycler-controller"]},
        "hostnetwork": _HOST_NETWORK,
        "hostaccess": _HOST_ACCESS,
        "privileged": _PRIVILEGED,
    }
    if release >= 11:
        differences |= {"restricted-v2": _V2, "nonroot-v2": _NON_ROOT | _V2, "hostnetwork-v2": _HOST_NETWORK | _V2}
    if release >= 17:
        differences["hostmount-anyuid-v2"] = _HOST_MOUNT | {"seLinuxContext": _ANY}
    if release >= 20:
        differences["restricted-v3"] = _V2 | _in_user_namespace(1000)
        differences["nested-container"] = _NESTED | _in_user_namespace(0)
    return [_scc(name, difference, release) for name, difference in differences.items()]


def default_rights(release: int) -> list[Object]:
    names = [name_of(scc) for scc in default_sccs(release)]
    # OpenShift ships a role for `hostmount`, which is no SCC's name. The role for `hostmount-anyuid` came with 4.15.
    roles = [name for name in names if name != "hostmount-anyuid" or release >= 15] + ["hostmount"]
    return [_role(name) for name in roles] + [
        _binding_for_everyone(name) for name in ("restricted-v2", "restricted-v3") if name in names
    ]


def _in_user_namespace(first_id: int) -> Object:
    last_id = 65534
    return {
        "userNamespaceLevel": "RequirePodLevel",
        "runAsUser": {"type": "MustRunAsRange", "uidRangeMin": first_id, "uidRangeMax": last_id},
        **{key: _MUST | {"ranges": [{"min": first_id, "max": last_id}]} for key in ("fsGroup", "supplementalGroups")},
    }


def _scc(name: str, difference: Object, release: int) -> Object:
    scc = {"apiVersion": "security.openshift.io/v1", "kind": "SecurityContextConstraints", "metadata": {"name": name}}
    settings = {key: copy.deepcopy(value) for key, value in (_RESTRICTED | difference).items()}
    if (volumes := settings.setdefault("volumes", [])) != ["*"]:
        volumes += _VOLUMES + [volume for volume, since in _VOLUMES_SINCE.items() if release >= since]
    return with_defaults(scc | settings)


def _role(name: str) -> Object:
    rule = {
        "apiGroups": ["security.openshift.io"],
        "resources": ["securitycontextconstraints"],
        "resourceNames": [name],
        "verbs": ["use"],
    }
    return _rbac_object("ClusterRole", name) | {"rules": [rule]}


def _binding_for_everyone(name: str) -> Object:
    return _rbac_object("ClusterRoleBinding", name) | {
        "roleRef": {"apiGroup": RBAC, "kind": "ClusterRole", "name": _ROLE_PREFIX + name},
        "subjects": [{"apiGroup": RBAC, "kind": "Group", "name": "system:authenticated"}],
    }


def _rbac_object(kind: str, name: str) -> Object:
    return {"apiVersion": f"{RBAC}/v1", "kind": kind, "metadata": {"name": _ROLE_PREFIX + name}}
