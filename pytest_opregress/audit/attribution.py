"""Says what a finding is about, in words that are the same on every run and under every shape."""

import re
from dataclasses import dataclass, field, replace

from pytest_opregress.checks.owners import read_owner
from pytest_opregress.checks.view import View
from pytest_opregress.kube.objects import (
    Object,
    controller_of,
    dig,
    maps,
    name_of,
    namespace_of,
    owners_of,
    placed_title_of,
    pod_template,
)
from pytest_opregress.kube.resources import SERVICE_VERSIONS, is_built_in
from pytest_opregress.results.findings import Cause, Finding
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
    scenario: list[Object] = field(default_factory=list)  # the steps that show a finding about behaviour
    is_of_the_suite: bool = False  # The workload was made while --audit-command ran.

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
    title = f"{top['kind'].lower()}/{lasting_name(top)}"
    is_operand = bool(built_in) and built_in[-1] is not top
    if is_operand:
        containers = [str(item.get("name")) for item in maps(pod_template(built_in[-1]), "spec", "containers")]
        title = f"{built_in[-1]['kind'].lower()} of {title}" + (f" ({containers[0]})" if containers else "")
    return Culprit(title, namespace_of(obj), _origin_of(top), is_operand)


def attribute(view: View, finding: Finding, manifests: list[Object]) -> Attributed:
    """An installer's refusal has no object, so it goes to the manifest that its message names."""
    obj = next(filter(None, finding.objects), None) or _manifest_in(finding.message, manifests)
    culprit = culprit_of(view, obj) if obj else Culprit(finding.workload or finding.subject, "", ("", ""))
    names = {name_of(item): lasting_name(item) for item in finding.objects if dig(item, "metadata", "generateName")}
    if obj and culprit.is_operand:
        names = dict.fromkeys(map(name_of, (obj, *finding.objects)), "*") | names

    def lasting(text: str) -> str:
        for name in sorted(filter(None, names), key=len, reverse=True):
            text = re.sub(rf"(?<![\w.-]){re.escape(name)}(?![a-z0-9])", names[name], text)
        return one_line(_UID.sub("UID", _KUBECTLS_PREFIX.sub("", text))).removesuffix(" (FailedCreate)")

    if finding.cause is Cause.LOOPING:  # Its subject, which the culprit is about to replace, is the object written.
        finding = replace(finding, message=f"{finding.subject}: {finding.message}")
    summary = lasting(finding.brief or finding.message)
    faults = frozenset(map(lasting, finding.signature)) or frozenset([summary])
    return _attributed(replace(finding, brief=summary, signature=faults), culprit)


def culprit_in_suite(workload: Object) -> Culprit:
    """A suite makes up namespaces and names as it runs, so the title has only kinds and the first container."""
    owner = controller_of(workload) or next(iter(owners_of(workload)), {})
    container = str(maps(pod_template(workload), "spec", "containers")[0]["name"])
    for name in filter(None, (name_of(workload), owner.get("name"))):
        container = re.sub(rf"(?<![a-z0-9]){re.escape(name)}(?![a-z0-9])", "*", container)
    of_owner = f" of {owner['kind'].lower()}/*" if owner else ""
    return Culprit(f"{workload['kind'].lower()}{of_owner} ({container})", "", ("", ""), is_operand=True)


def attribute_to_suite(workload: Object, finding: Finding) -> Attributed:
    def lasting(text: str) -> str:
        return one_line(re.sub(rf'"{re.escape(name_of(workload)[:50])}[^"]*"|"{namespace_of(workload)}"', '"*"', text))

    details = (f"one such workload was {placed_title_of(workload)}", *finding.details)
    faults, brief = frozenset(map(lasting, finding.signature)), lasting(finding.brief or finding.message)
    finding = replace(finding, details=details, signature=faults, brief=brief)
    return replace(_attributed(finding, culprit_in_suite(workload)), is_of_the_suite=True)


def attribute_to_operand(view: View, obj: Object, finding: Finding, sample: Object) -> Attributed:
    """The finding's brief must be the same on every run. What has no owner is placed at the sample."""
    culprit = culprit_of(view, obj)
    if not (pod_template(obj) and culprit.is_operand):  # Only a workload can be told by its container.
        origin = culprit.origin if culprit.is_operand or not is_built_in(obj["apiVersion"]) else _origin_of(sample)
        culprit = Culprit(f"{obj['kind'].lower()}/{lasting_name(obj)}", namespace_of(obj), origin, is_operand=True)
    return _attributed(replace(finding, objects=(obj,)), culprit)


def attribute_to_manifest(obj: Object, finding: Finding, scenario: list[Object]) -> Attributed:
    culprit = Culprit(f"{obj['kind'].lower()}/{lasting_name(obj)}", namespace_of(obj), _origin_of(obj))
    return replace(_attributed(replace(finding, objects=(obj,)), culprit), scenario=scenario)


def _attributed(finding: Finding, culprit: Culprit) -> Attributed:
    subject = culprit.title + (f" in namespace {culprit.namespace}" if culprit.namespace else "")
    signature = finding.signature or frozenset([finding.brief])
    return Attributed(replace(finding, subject=subject, workload=culprit.title, signature=signature), culprit)


def _origin_of(obj: Object) -> tuple[str, str]:
    return obj["kind"], name_of(obj)


def _owner_of(view: View, obj: Object) -> Object | None:
    owner = controller_of(obj) or next(iter(owners_of(obj)), {})
    if not owner or not dig(obj, "metadata", "uid"):  # A manifest's owners have not been checked by the server.
        return None
    if SERVICE_VERSIONS.is_kind_of(owner):  # What a bundle brings is the operator itself.
        return None
    found = read_owner(view, obj, owner)
    # An operator may make its own pod or Deployment the owner of an operand.
    return found if found and (controller_of(obj) or not is_built_in(found["apiVersion"])) else None


def lasting_name(obj: Object) -> str:
    prefix = dig(obj, "metadata", "generateName")
    return f"{re.sub(r'-[a-z0-9]{8,10}-$', '-', prefix)}*" if prefix else name_of(obj)


def _manifest_in(message: str, manifests: list[Object]) -> Object | None:
    for manifest in manifests:
        if re.search(rf'(?i:{re.escape(manifest["kind"][:-1])})[\w.]* "{re.escape(name_of(manifest))}"', message):
            return manifest
    of_its_kind = [obj for obj in manifests if f"cannot be handled as a {obj['kind']}:" in message]
    return of_its_kind[0] if len(of_its_kind) == 1 else None
