"""Which of a pod's volumes an SCC allows."""

from collections.abc import Iterator

from pytest_opregress.kube.objects import Object, dig, maps
from pytest_opregress.platforms.openshift.scc.wording import invalid

# A volume that has several sources is not yet refused as invalid, and counts as the first of them here.
_SOURCES = (
    "hostPath emptyDir gcePersistentDisk awsElasticBlockStore gitRepo secret nfs iscsi glusterfs persistentVolumeClaim "
    "rbd flexVolume cinder cephfs flocker downwardAPI fc azureFile configMap vsphereVolume quobyte azureDisk "
    "photonPersistentDisk projected portworxVolume scaleIO storageos csi ephemeral image"
)
_SPELLINGS = {"cephfs": "cephFS", "vsphereVolume": "vsphere", "storageos": "storageOS"}
# What an SCC calls each source of a volume.
TYPES = {source: _SPELLINGS.get(source, source) for source in _SOURCES.split()}
_AUTHORITY_FILES = {"kube-root-ca.crt": "ca.crt", "openshift-service-ca.crt": "service-ca.crt"}


def violations(pod: Object, scc: Object, path: str) -> Iterator[str]:
    volumes, allowed = maps(pod, "spec", "volumes"), scc["volumes"]
    for index, volume in enumerate(volumes):
        kind = next((name for source, name in TYPES.items() if volume.get(source) is not None), "")
        if "*" in allowed or kind in allowed:
            continue
        if kind == "projected" and "secret" in allowed and all(map(_is_token_part, maps(volume, kind, "sources"))):
            continue
        detail = f"{kind} volumes are not allowed to be used" if kind else "unknown volume type for volume"
        yield invalid(f"spec.volumes[{index}]", kind, detail)
    drivers = [entry.get("driver") for entry in maps(scc, "allowedFlexVolumes")]
    if drivers and ("*" in allowed or "flexVolume" in allowed):
        for index, volume in enumerate(volumes):
            if (flex := volume.get("flexVolume")) is not None and (driver := flex.get("driver", "")) not in drivers:
                yield invalid(f"{path}.volumes[{index}].driver", driver, "Flexvolume driver is not allowed to be used")


def _is_token_part(source: Object) -> bool:
    """Whether a projection could be part of the volume that a pod gets for its ServiceAccount."""
    token, config_map, downward = (source.get(key) for key in ("serviceAccountToken", "configMap", "downwardAPI"))
    if token is not None and (token.get("path") != "token" or token.get("audience")):
        return False
    if config_map is not None:
        file = _AUTHORITY_FILES.get(config_map.get("name", ""))
        if not file or [(item.get("key"), item.get("path")) for item in maps(config_map, "items")] != [(file, file)]:
            return False
    return (token, config_map, downward) != (None, None, None) and all(
        (item.get("path"), dig(item, "fieldRef", "apiVersion"), dig(item, "fieldRef", "fieldPath"))
        == ("namespace", "v1", "metadata.namespace")
        for item in maps(downward, "items")
    )
