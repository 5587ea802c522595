"""The environment of a local process that stands for a container."""

import base64
import math
import os
import re
from collections.abc import Mapping
from decimal import Decimal

from pytest_opregress.checks.references import Lookup
from pytest_opregress.kube.objects import Object, containers_of, dig, maps
from pytest_opregress.kube.resources import CONFIG_MAPS, SECRETS, Resource

# What a toolchain needs from the host. The rest stays out, as it would from a container.
_INHERITED = re.compile(
    r"PATH|HOME|USER|LOGNAME|LANG|LC_\w+|TZ|TMPDIR|LD_LIBRARY_PATH|VIRTUAL_ENV|XDG_CACHE_HOME|JAVA_HOME"
    r"|(PYTHON|PYENV_|COVERAGE_|CARGO_|RUSTUP_|CGO_)\w+|GO(?!OGLE)[A-Z0-9]+"
)
_SCALES = {
    "n": "1e-9",
    "u": "1e-6",
    "m": "1e-3",
    "k": "1e3",
    "M": "1e6",
    "G": "1e9",
    "T": "1e12",
    "P": "1e15",
}
_SCALES |= {"E": "1e18", **{f"{letter}i": str(1024**power) for power, letter in enumerate("KMGTPE", 1)}}


def host_environment() -> dict[str, str]:
    inherited = {name: value for name, value in os.environ.items() if _INHERITED.fullmatch(name)}
    return inherited | {"PYTHONUNBUFFERED": "1"}


def container_environment(
    pod: Object, container: Object, lookup: Lookup, capacity: Mapping[str, str]
) -> dict[str, str]:
    env = {"HOSTNAME": pod["spec"].get("hostname") or pod["metadata"]["name"]}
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


def expand(text: str, env: Mapping[str, str]) -> str:
    """Kubernetes' $(NAME), with $$ for a dollar. An unknown name stays as written."""
    return re.sub(r"\$\$|\$\(([^)]*)\)", lambda found: "$" if found[0] == "$$" else env.get(found[1], found[0]), text)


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
    if path := dig(source, "fieldRef", "fieldPath"):
        if keyed := re.fullmatch(r"metadata\.(labels|annotations)\['(.*)'\]", path):
            return str(dig(pod, "metadata", keyed[1], keyed[2]) or "")
        return str(dig(pod, *path.replace("IPs", "IP").split(".")) or "")
    if reference := source.get("resourceFieldRef"):
        named = next((item for item in containers_of(pod) if item["name"] == reference.get("containerName")), container)
        bound, _, name = reference["resource"].partition(".")
        amount = dig(named, "resources", bound, name) or (capacity.get(name, "0") if bound == "limits" else "0")
        return str(math.ceil(_quantity(amount) / (_quantity(reference.get("divisor", "1")) or 1)))
    return None


def _quantity(text: str) -> Decimal:
    number = text.rstrip("numkKMGTPEi")
    return Decimal(number) * Decimal(_SCALES.get(text[len(number) :], "1"))
