"""The Secrets and ConfigMaps that a pod cannot start without."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from pytest_opregress.kube.objects import Object, containers_of, dig, maps
from pytest_opregress.kube.resources import CONFIG_MAPS, SECRETS, Resource

Lookup = Callable[[Resource, str], Object | None]


@dataclass(frozen=True)
class Reference:
    resource: Resource
    name: str
    keys: tuple[str, ...]
    container: str | None  # None for a volume, which holds up every container
    volume: str = ""

    def fault(self, lookup: Lookup) -> str | None:
        """What is missing, in the kubelet's words."""
        found = lookup(self.resource, self.name)
        if found is None:
            return f'{self.resource.kind.lower()} "{self.name}" not found'
        present = {*(found.get("data") or {}), *(found.get("binaryData") or {})}
        for key in self.keys:
            if key not in present and self.container is None:
                if self.resource is SECRETS:
                    return f"references non-existent secret key: {key}"
                return f"configmap references non-existent config key: {key}"
            if key not in present:
                where = f"{dig(found, 'metadata', 'namespace')}/{self.name}"
                return f"couldn't find key {key} in {self.resource.kind} {where}"
        return None


def required_references(pod: Object) -> Iterator[Reference]:
    containers = containers_of(pod)
    mounted = {mount.get("name") for container in containers for mount in maps(container, "volumeMounts")}
    for volume in maps(pod, "spec", "volumes"):
        if volume.get("name") in mounted:
            for source in (volume, *maps(volume, "projected", "sources")):
                yield from _required(source, "secret", "configMap", None, volume["name"])
    for container in containers:
        for source in maps(container, "envFrom"):
            yield from _required(source, "secretRef", "configMapRef", container.get("name"))
        for variable in maps(container, "env"):
            yield from _required(variable.get("valueFrom"), "secretKeyRef", "configMapKeyRef", container.get("name"))


def _required(
    source: Object | None, secret: str, config_map: str, container: str | None, volume: str = ""
) -> Iterator[Reference]:
    for resource, field in ((SECRETS, secret), (CONFIG_MAPS, config_map)):
        named = dig(source, field)
        if isinstance(named, dict) and not named.get("optional"):
            keys = tuple(str(item["key"]) for item in (named, *maps(named, "items")) if "key" in item)
            if name := named.get("secretName") or named.get("name"):
                yield Reference(resource, str(name), keys, container, volume)
