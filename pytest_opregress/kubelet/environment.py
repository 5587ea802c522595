"""The variables and the ServiceAccount token that a kubelet gives to a container."""

import base64
import math
import re
from collections.abc import Iterable, Mapping

from pytest_opregress.kube.api import Api
from pytest_opregress.kube.objects import Object, containers_of, dig, maps, name_of, namespace_of, uid_of
from pytest_opregress.kube.placement import quantity
from pytest_opregress.kube.pod_rules import Lookup, hostname_of
from pytest_opregress.kube.resources import CONFIG_MAPS, SECRETS, SERVICE_ACCOUNTS, SERVICES, Resource

VARIABLE = re.compile(r"\$\$|\$\(([^)]*)\)")
TOKEN_PATH = "/var/run/secrets/kubernetes.io/serviceaccount"
_A_DAY = 86400  # The token is never renewed, and no step can last longer.


def container_environment(
    pod: Object, container: Object, lookup: Lookup, capacity: Mapping[str, str], services: Mapping[str, str]
) -> dict[str, str]:
    return {"HOSTNAME": hostname_of(pod)} | declared_environment(pod, container, lookup, capacity, services)


def declared_environment(
    pod: Object, container: Object, lookup: Lookup, capacity: Mapping[str, str], services: Mapping[str, str]
) -> dict[str, str]:
    """The variables that the kubelet knows of, before the container's runtime adds its own."""
    env = dict(services)
    for source in maps(container, "envFrom"):
        for resource, field in ((CONFIG_MAPS, "configMapRef"), (SECRETS, "secretRef")):
            data = _data(lookup, resource, source[field]["name"]) if source.get(field) else {}
            env |= {source.get("prefix", "") + key: value for key, value in data.items()}
    for variable in maps(container, "env"):
        if source := variable.get("valueFrom", {}):
            value = _value_from(source, pod, container, lookup, capacity)
        else:
            value = expand(variable.get("value", ""), env)
        if value is not None:
            env[variable["name"]] = value
    return env


def linked_services(api: Api, pod: Object) -> list[Object]:
    own = api.items(SERVICES, namespace_of(pod)) if pod["spec"].get("enableServiceLinks", True) else []
    return [api.get(SERVICES, "default", "kubernetes") or {}, *own]


def service_variables(services: Iterable[Object]) -> dict[str, str]:
    """The variables by which a container finds these Services."""

    def spelled(name: str) -> str:
        return name.upper().replace("-", "_")

    env: dict[str, str] = {}
    for service in services:
        name, address = spelled(name_of(service)), dig(service, "spec", "clusterIP")
        if address in (None, "", "None"):
            continue
        for index, port in enumerate(maps(service, "spec", "ports")):
            number, protocol = str(port["port"]), port["protocol"].lower()
            url, link = f"{protocol}://{address}:{number}", f"{name}_PORT_{number}_{protocol.upper()}"
            if index == 0:
                env |= {f"{name}_SERVICE_HOST": address, f"{name}_SERVICE_PORT": number, f"{name}_PORT": url}
            if port.get("name"):
                env[f"{name}_SERVICE_PORT_{spelled(port['name'])}"] = number
            env |= {link: url, f"{link}_PROTO": protocol, f"{link}_PORT": number, f"{link}_ADDR": address}
    return env


def expand(text: str, env: Mapping[str, str]) -> str:
    """Expand $(NAME) and $$ as Kubernetes does. An unknown name stays as written."""
    return VARIABLE.sub(lambda found: "$" if found[0] == "$$" else env.get(found[1], found[0]), text)


def _data(lookup: Lookup, resource: Resource, name: str) -> dict[str, str]:
    data: dict[str, str] = dig(lookup(resource, name), "data") or {}
    if resource is SECRETS:
        return {key: base64.b64decode(value).decode(errors="surrogateescape") for key, value in data.items()}
    return data


def _value_from(
    source: Object, pod: Object, container: Object, lookup: Lookup, capacity: Mapping[str, str]
) -> str | None:
    for resource, field in ((CONFIG_MAPS, "configMapKeyRef"), (SECRETS, "secretKeyRef")):
        if reference := source.get(field):
            return _data(lookup, resource, reference["name"]).get(reference["key"])
    return downward_value(source, pod, container, capacity)


def downward_value(source: Object, pod: Object, container: Object, capacity: Mapping[str, str]) -> str | None:
    if path := dig(source, "fieldRef", "fieldPath"):
        if keyed := re.fullmatch(r"metadata\.(labels|annotations)\['(.*)'\]", path):
            return str(dig(pod, "metadata", keyed[1], keyed[2]) or "")
        return str(dig(pod, *path.replace("IPs", "IP").split(".")) or "")
    if reference := source.get("resourceFieldRef"):
        named = next((item for item in containers_of(pod) if item["name"] == reference.get("containerName")), container)
        bound, _, name = reference["resource"].partition(".")
        amount = dig(named, "resources", bound, name) or (capacity.get(name, "0") if bound == "limits" else "0")
        return str(math.ceil(quantity(amount) / (quantity(reference.get("divisor", "1")) or 1)))
    return None


def request_token(api: Api, pod: Object, audience: str = "") -> str:
    bound_to = {"apiVersion": "v1", "kind": "Pod", "name": name_of(pod), "uid": uid_of(pod)}
    spec = {"boundObjectRef": bound_to, "expirationSeconds": _A_DAY, "audiences": [audience] if audience else []}
    path = SERVICE_ACCOUNTS.path(namespace_of(pod), pod["spec"]["serviceAccountName"], "token")
    return str(api.json("POST", path, {"spec": spec})["status"]["token"])


def is_token_mount(mount: Object) -> bool:
    return bool(mount["mountPath"].rstrip("/") == TOKEN_PATH)
