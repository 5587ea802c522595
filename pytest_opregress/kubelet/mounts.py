"""Why a kubelet cannot mount what a pod asks for, in its words."""

from collections.abc import Callable, Iterator, Mapping

from pytest_opregress.kube.objects import Object, containers_of, dig, maps, namespace_of
from pytest_opregress.kube.references import Lookup, required_references
from pytest_opregress.kube.resources import CLAIMS, VOLUMES
from pytest_opregress.kube.volumes import claim_name, is_within_reach
from pytest_opregress.kubelet.environment import VARIABLE, expand


def reference_faults(pod: Object, lookup: Lookup) -> Iterator[str]:
    for reference in required_references(pod):
        if reference.volume and (fault := reference.fault(lookup)):
            yield f'MountVolume.SetUp failed for volume "{reference.volume}" : {fault}'


def claim_faults(pod: Object, lookup: Lookup, read_node: Callable[[], Object | None]) -> Iterator[str]:
    """Only a pod that names its node can have these, since the scheduler waits for a pod's claims."""
    used = {
        use["name"] for item in containers_of(pod) for use in maps(item, "volumeMounts") + maps(item, "volumeDevices")
    }
    for volume in maps(pod, "spec", "volumes"):
        name = claim_name(pod, volume)
        if not name or volume["name"] not in used:
            continue
        claim = lookup(CLAIMS, name)
        if claim is None or dig(claim, "status", "phase") != "Bound":
            missing = f'failed to fetch PVC from API server: persistentvolumeclaims "{name}" not found'
            yield (
                f"Unable to attach or mount volumes: unmounted volumes=[{volume['name']}], unattached volumes=[], "
                f"failed to process volumes=[{volume['name']}]: error processing PVC {namespace_of(pod)}/{name}: "
                + ("PVC is not bound" if claim else missing)
            )
        elif _is_elsewhere(lookup(VOLUMES, bound := claim["spec"]["volumeName"]), read_node):
            yield f'MountVolume.NodeAffinity check failed for volume "{bound}" : no matching NodeSelectorTerms'


def _is_elsewhere(volume: Object | None, read_node: Callable[[], Object | None]) -> bool:
    node = read_node() if dig(volume, "spec", "nodeAffinity", "required") else None
    return bool(volume and node and not is_within_reach(volume, node))


def sub_path_faults(container: Object, read_environment: Callable[[], Mapping[str, str]]) -> Iterator[str]:
    expressions = [mount["subPathExpr"] for mount in maps(container, "volumeMounts") if mount.get("subPathExpr")]
    env = read_environment() if expressions else {}
    for expression in expressions:
        names = {found[1] for found in VARIABLE.finditer(expression) if found[0] != "$$"}
        path = expand(expression, env)
        if missing := sorted(name for name in names if not env.get(name)):
            yield f"missing value for {', '.join(missing)}"
        elif path.startswith("/"):
            yield f"error SubPath `{path}` must not be an absolute path"
        elif ".." in path.split("/"):
            yield f"unable to provision SubPath `{path}`: must not contain '..'"
