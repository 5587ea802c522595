"""Works out the namespace that manifests were written for."""

import re
from collections import Counter
from collections.abc import Iterator

from pytest_opregress.kube.objects import Object, containers_of, dig, entries, maps, name_of, namespace_of, pod_template
from pytest_opregress.kube.references import required_references

FALLBACK, FOR_SAMPLES = "operator", "samples"


def namespace_for(objects: list[Object]) -> str | None:
    """The one that the surest kind of clue names most often. None if there is no clue."""
    for clues in _clues(objects):
        if counted := Counter(name for name in clues if is_a_namespace(name)):
            return counted.most_common(1)[0][0]
    return None


def watches_everywhere(objects: list[Object], groups: set[str]) -> bool:
    """Whether the operator may list these API groups in every namespace, and nothing tells it to watch only some."""
    bound = [dig(obj, "roleRef", "name") for obj in objects if obj["kind"] == "ClusterRoleBinding"]
    roles = [obj for obj in objects if obj["kind"] == "ClusterRole" and name_of(obj) in bound]
    rules = [rule for role in roles for rule in maps(role, "rules") if {"list", "*"} & set(entries(rule, "verbs"))]
    listed = {group for rule in rules for group in entries(rule, "apiGroups")}
    containers = [item for pod in filter(None, map(pod_template, objects)) for item in containers_of(pod)]
    settings = [
        str(item.get("name")) for c in containers for item in maps(c, "env") if item.get("value") or "valueFrom" in item
    ]
    settings += [word for container in containers for word in entries(container, "args")]
    is_confined = any(re.search(r"(?i)watch\w*.namespace|^--namespaces?\b", text) for text in settings)
    return ("*" in listed or groups <= listed) and not is_confined


def is_a_namespace(name: object) -> bool:
    """A placeholder is not."""
    return isinstance(name, str) and bool(re.fullmatch(r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?", name))


def _clues(objects: list[Object]) -> Iterator[list[str]]:
    templates = list(filter(None, map(pod_template, objects)))
    yield [namespace_of(obj) for obj in objects if pod_template(obj)]
    accounts = {str(dig(pod, "spec", "serviceAccountName") or dig(pod, "spec", "serviceAccount")) for pod in templates}
    needed = {(item.resource.kind, item.name) for pod in templates for item in required_references(pod)}
    needed |= {("ServiceAccount", name) for name in accounts}
    yield [namespace_of(obj) for obj in objects if (obj["kind"], name_of(obj)) in needed]
    yield [name_of(obj) for obj in objects if obj["kind"] == "Namespace"]
    services = {name_of(obj) for obj in objects if obj["kind"] == "Service"}
    called = [dig(hook, "clientConfig", "service") for obj in objects for hook in maps(obj, "webhooks")]
    called += [dig(obj, "spec", "service") for obj in objects if obj["kind"] == "APIService"]
    yield [dig(service, "namespace") for service in called if str(dig(service, "name")) in services]
    subjects = [item for obj in objects for item in maps(obj, "subjects") if item.get("kind") == "ServiceAccount"]
    yield [dig(subject, "namespace") for subject in subjects if str(subject.get("name")) in accounts]
