"""Says what a finding is about, in words that are the same on every run and under every shape."""

import re
from dataclasses import dataclass, replace

from pytest_opregress.checks.view import View
from pytest_opregress.kube.objects import (
    Object,
    controller_of,
    dig,
    maps,
    name_of,
    namespace_of,
    owners_of,
    pod_template,
)
from pytest_opregress.kube.resources import SERVICE_VERSIONS, is_built_in, kind_with_group
from pytest_opregress.results.findings import Finding
from pytest_opregress.text import one_line

_MOST_OWNERS = 8
_KUBECTLS_PREFIX = re.compile(r'^Error from server[^:]*: error when \w+ "[^"]*": ')  # The prefix holds a path.
_UID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")


@dataclass(frozen=True)
class Culprit:
    title: str
    namespace: str
    origin: tuple[str, str]  # the kind and name of the manifest that led to it
    is_operand: bool = False  # whether a custom resource owns it


@dataclass(frozen=True)
class Attributed:
    finding: Finding
    culprit: Culprit

    @property
    def key(self) -> tuple[object, ...]:
        return self.finding.cause, self.culprit.namespace, self.culprit.title


def culprit_of(view: View, obj: Object) -> Culprit:
    """An operand is named after its custom resource and first container, since its own name may be generated."""
    chain = [obj]
    while len(chain) < _MOST_OWNERS and (owner := _owner_of(view, chain[-1])):
        chain.append(owner)
    top = chain[-1]
    built_in = [item for item in chain if is_built_in(item["apiVersion"])]
    title = f"{top['kind'].lower()}/{_lasting_name(top)}"
    is_operand = bool(built_in) and built_in[-1] is not top
    if is_operand:
        containers = [str(item.get("name")) for item in maps(pod_template(built_in[-1]), "spec", "containers")]
        title = f"{built_in[-1]['kind'].lower()} of {title}" + (f" ({containers[0]})" if containers else "")
    return Culprit(title, namespace_of(obj), (top["kind"], name_of(top)), is_operand)


def attribute(view: View, finding: Finding, manifests: list[Object]) -> Attributed:
    """An installer's refusal has no object, so it goes to the manifest that its message names."""
    obj = next(filter(None, finding.objects), None) or _manifest_in(finding.message, manifests)
    culprit = culprit_of(view, obj) if obj else Culprit(finding.workload or finding.subject, "", ("", ""))
    names = {name_of(item): _lasting_name(item) for item in finding.objects if dig(item, "metadata", "generateName")}
    if obj and culprit.is_operand:
        names = dict.fromkeys(map(name_of, (obj, *finding.objects)), "*") | names

    def lasting(text: str) -> str:
        for name in sorted(filter(None, names), key=len, reverse=True):
            text = re.sub(rf"(?<![\w.-]){re.escape(name)}(?![a-z0-9])", names[name], text)
        return one_line(_UID.sub("UID", _KUBECTLS_PREFIX.sub("", text))).removesuffix(" (FailedCreate)")

    summary = lasting(finding.brief or finding.message)
    faults = frozenset(map(lasting, finding.signature)) or frozenset([summary])
    subject = culprit.title + (f" in namespace {culprit.namespace}" if culprit.namespace else "")
    return Attributed(
        replace(finding, subject=subject, workload=culprit.title, brief=summary, signature=faults), culprit
    )


def _owner_of(view: View, obj: Object) -> Object | None:
    owner = controller_of(obj) or next(iter(owners_of(obj)), {})
    if not owner or not dig(obj, "metadata", "uid"):  # A manifest's owners have not been checked by the server.
        return None
    if SERVICE_VERSIONS.is_kind_of(owner):  # What a bundle brings is the operator itself.
        return None
    resource = view.resolve(kind_with_group(owner))
    found = view.get(resource, namespace_of(obj), owner["name"]) if resource else None
    # An operator may make its own pod or Deployment the owner of an operand.
    return found if found and (controller_of(obj) or not is_built_in(found["apiVersion"])) else None


def _lasting_name(obj: Object) -> str:
    prefix = dig(obj, "metadata", "generateName")
    return f"{re.sub(r'-[a-z0-9]{8,10}-$', '-', prefix)}*" if prefix else name_of(obj)


def _manifest_in(message: str, manifests: list[Object]) -> Object | None:
    for manifest in manifests:
        if re.search(rf'(?i:{re.escape(manifest["kind"][:-1])})[\w.]* "{re.escape(name_of(manifest))}"', message):
            return manifest
    of_its_kind = [obj for obj in manifests if f"cannot be handled as a {obj['kind']}:" in message]
    return of_its_kind[0] if len(of_its_kind) == 1 else None
