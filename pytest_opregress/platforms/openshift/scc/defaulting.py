"""What an SCC fills in where a pod leaves a setting open. The SCC has been through `ranges.resolved`."""

from typing import Any

from pytest_opregress.kube.objects import Object, annotations_of, dig, maps, security_setting
from pytest_opregress.platforms.openshift.scc import seccomp

CONTAINER_LISTS = ("initContainers", "containers", "ephemeralContainers")


def defaulted(pod: Object, scc: Object, release: int) -> Object:
    """A new pod, which shares its unchanged parts with the given one."""
    context = dict(dig(pod, "spec", "securityContext") or {})
    pod = pod | {"spec": dict(pod.get("spec") or {})}
    if scc["supplementalGroups"]["type"] == "MustRunAs" and not context.get("supplementalGroups"):
        context["supplementalGroups"] = [_first_group(scc["supplementalGroups"])]
    if scc["fsGroup"]["type"] == "MustRunAs":
        _fill(context, "fsGroup", _first_group(scc["fsGroup"]))
    if scc["seLinuxContext"]["type"] == "MustRunAs":
        options = scc["seLinuxContext"]["seLinuxOptions"]
        _fill(context, "seLinuxOptions", {key: value for key, value in options.items() if value})
    if profile := seccomp.pod_profile(pod, scc):
        _set_seccomp(context, profile)
        pod = annotated(pod, {seccomp.POD_ANNOTATION: profile})
    pod["spec"] = _with_context(pod["spec"], context)
    for key in CONTAINER_LISTS:
        if containers := maps(pod, "spec", key):
            pod["spec"][key] = [_with_context(each, _container_context(pod, each, scc, release)) for each in containers]
    return pod


def annotated(pod: Object, annotations: dict[str, str]) -> Object:
    return pod | {"metadata": (pod.get("metadata") or {}) | {"annotations": annotations_of(pod) | annotations}}


def _container_context(pod: Object, container: Object, scc: Object, release: int) -> Object:
    context, strategy = dict(container.get("securityContext") or {}), scc["runAsUser"]
    if (uid := security_setting(pod, container, "runAsUser")) is None:
        uid = {"MustRunAs": strategy.get("uid"), "MustRunAsRange": strategy.get("uidRangeMin")}.get(strategy["type"])
        _fill(context, "runAsUser", uid)
    is_non_root = strategy["type"] == "MustRunAsNonRoot" if uid is None else uid > 0 and release >= 11
    if is_non_root and security_setting(pod, container, "runAsNonRoot") is None:
        context["runAsNonRoot"] = True
    if capabilities := _widened_capabilities(context.get("capabilities") or {}, scc):
        context["capabilities"] = capabilities
    if scc.get("readOnlyRootFilesystem"):
        _fill(context, "readOnlyRootFilesystem", True)
    if (profile := annotations_of(pod).get(seccomp.container_annotation(container))) is not None:
        _set_seccomp(context, profile)
    # Kubernetes refuses a container that has either of these and may not escalate.
    if not context.get("privileged") and "CAP_SYS_ADMIN" not in (dig(context, "capabilities", "add") or []):
        _fill(context, "allowPrivilegeEscalation", scc.get("defaultAllowPrivilegeEscalation"))
    if scc.get("allowPrivilegeEscalation") is False:
        _fill(context, "allowPrivilegeEscalation", False)
    return context


def _widened_capabilities(own: Object, scc: Object) -> Object | None:
    """The container's lists with the SCC's entries, sorted. It is None if the SCC has nothing to add to them."""
    own_added, own_dropped = set(own.get("add") or []), set(own.get("drop") or [])
    added = own_added | (set(scc.get("defaultAddCapabilities") or []) - own_dropped)
    dropped = own_dropped | set(scc.get("requiredDropCapabilities") or [])
    if (added, dropped) == (own_added, own_dropped):
        return None
    return {key: sorted(names) for key, names in (("add", added), ("drop", dropped)) if names}


def _first_group(strategy: Object) -> int:
    return strategy["ranges"][0].get("min") or 0


def _fill(context: Object, key: str, value: Any) -> None:
    if context.get(key) is None and value is not None:
        context[key] = value


def _set_seccomp(context: Object, profile: str) -> None:
    context.pop("seccompProfile", None)
    _fill(context, "seccompProfile", seccomp.as_field(profile))


def _with_context(owner: Object, context: Object) -> Object:
    return owner | {"securityContext": context} if context or owner.get("securityContext") else owner
