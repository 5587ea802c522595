"""Installs a bundle by OLM's rules. The rules themselves are in `sources.bundles`."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import partial

from pytest_opregress.checks.rejections import rejected_object
from pytest_opregress.errors import HarnessError
from pytest_opregress.install import stubs
from pytest_opregress.install.manifests import Rendered
from pytest_opregress.install.preparation import Preparation
from pytest_opregress.install.sources import Source, without_skipped
from pytest_opregress.kube.errors import Refused
from pytest_opregress.kube.objects import (
    Addition,
    Object,
    annotations_of,
    condition,
    dig,
    identity_of,
    is_observed,
    name_of,
    namespace_of,
    title_of,
)
from pytest_opregress.kube.resources import CRDS, DEPLOYMENTS, SECRETS, group_of, is_built_in
from pytest_opregress.live.barriers import await_effect
from pytest_opregress.live.context import Release, StepContext
from pytest_opregress.live.refusals import not_served, once_answered
from pytest_opregress.olm import conditions, refusals
from pytest_opregress.olm.bundle import CRD, Bundle
from pytest_opregress.olm.conditions import CONDITIONS
from pytest_opregress.olm.groups import Group, choose_group, contradiction
from pytest_opregress.olm.plan import goes_with_csv, plan
from pytest_opregress.olm.refusals import OlmRefusal
from pytest_opregress.olm.removal import end_conversions, is_caller, remove
from pytest_opregress.olm.requirements import invalidated, required_stubs, unmet
from pytest_opregress.olm.rights import RBAC
from pytest_opregress.results.findings import Cause, ExpectationFailed, Finding
from pytest_opregress.results.result import NoteKind
from pytest_opregress.scenario.source_steps import Install
from pytest_opregress.verdict.policy import Goal

STAND_IN = "OLM: an imitation of v0's rules, which acts only during `install` and `uninstall`"


@dataclass(kw_only=True)
class BundleRelease(Release):
    """Its `objects` are those that go with the CSV, and include what a refused upgrade had already made."""

    bundle: Bundle
    group: Group
    is_installed: bool = False  # It has got as far as its Deployments.


def check(step: Install, source: Source) -> str:
    """The release's name. Raises HarnessError for what is wrong with the step or the bundle on any cluster."""
    if reason := contradiction(step):
        raise HarnessError(reason)
    bundle = Bundle.of(source.content.objects, source.path)
    bundle.namespace(step.namespace, "default")
    bundle.dependencies()
    return step.release or bundle.package()


def install(context: StepContext, step: Install, source: Source) -> None:
    name = check(step, source)
    _Installation(context, step, Bundle.of(source.content.objects, source.path), name).perform()


def _uninstall(context: StepContext, name: str, namespace: str) -> None:
    release = context.releases.get(namespace, name)
    assert isinstance(release, BundleRelease)
    end_conversions(context, release.bundle.conversions)
    remove(context, release.objects)


class _Installation:
    """One performance of the step."""

    def __init__(self, context: StepContext, step: Install, bundle: Bundle, name: str) -> None:
        self._context, self._step, self._bundle, self._name = context, step, bundle, name
        self._client, self._note = context.client, context.draft.note
        known = self._known_release()
        self._namespace = bundle.namespace(known.namespace if known else step.namespace, context.namespace)
        place = name_of(self._namespace)
        self._old = replace(known) if known and known.is_installed else None
        self._group = choose_group(bundle, step, place, context.namespace, self._old.group if self._old else None)
        self._release = known or BundleRelease(
            name, place, partial(_uninstall, name=name, namespace=place), bundle=bundle, group=self._group
        )

    def perform(self) -> None:
        """In OLM's order, so an upgrade that the operator holds has already updated the CRDs."""
        context, namespace = self._context, self._group.namespace
        self._describe()
        self._refuse(self._outright_refusals())
        self._write(self._namespaces())
        context.releases.add(self._release)
        preparation = Preparation(context, self._step, namespace)
        find_secret = partial(self._client.api.get, SECRETS, namespace)
        objects = preparation.adapted(plan(self._bundle, self._group, self._name, find_secret, datetime.now(UTC)))
        crds = [obj for obj in objects if obj["kind"] == CRD]
        deployments = [obj for obj in objects if obj["kind"] == "Deployment"]
        callers = list(filter(is_caller, objects))
        if self._old:
            context.await_rest("the installed operator to settle")
        self._refuse(refusal for crd in crds for refusal in self._unsafe_changes(crd))
        self._write([*crds, *self._missing_definitions()])
        preparation.make_stubs(objects)
        self._await("the bundle's requirements to be met", self._holdups)
        self._write([obj for obj in objects if obj["kind"] not in (CRD, "Deployment") and not is_caller(obj)])
        self._send(deployments, self._try_update)
        # OLM takes the old rights once the new pods are up, which would leave to chance what those got done with them.
        self._prune(objects, lambda obj: is_caller(obj) or group_of(obj["apiVersion"]) == RBAC)
        self._write(deployments)
        self._release.bundle, self._release.group, self._release.is_installed = self._bundle, self._group, True
        if callers:
            self._await_first_pods(deployments)
            self._write(callers)
        if self._old:
            context.await_rest("the new release's pods to replace the old ones")
        self._prune(objects, lambda _: True)

    def _known_release(self) -> BundleRelease | None:
        """An upgrade stays in its namespace, whichever the new bundle suggests."""
        releases, step = self._context.releases, self._step
        known = releases.get(name_of(self._bundle.namespace(step.namespace, self._context.namespace)), self._name)
        if known and not isinstance(known, BundleRelease):
            raise HarnessError(f"the release {self._name!r} was not installed from a bundle: set another `release`")
        with suppress(HarnessError):
            known = known or releases.find(self._name, step.namespace)
        return known if isinstance(known, BundleRelease) and known.name == self._name else None

    def _describe(self) -> None:
        bundle, group, stand_ins = self._bundle, self._group, self._context.draft.stand_ins
        stand_ins += [] if STAND_IN in stand_ins else [STAND_IN]
        targets = f" ({', '.join(group.targets)})" if group.targets else ""
        self._note(NoteKind.INFO, f"{bundle.name}: namespace {group.namespace}, install mode {group.mode}{targets}")
        left_out = ["OLM's catalogs, its Subscription and ClusterServiceVersion objects, and its repair of what drifts"]
        if self._old:
            left_out.append("whether a catalog offers this upgrade (`replaces`, `skips` and `olm.skipRange`)")
        if any(item.get("type") != "olm.gvk" for item in bundle.dependencies()):
            left_out.append(f"the packages and constraints in the dependencies.yaml of {bundle.name}")
        for name in sorted(bundle.conversions.keys() - {name_of(obj) for obj in bundle.shipped if obj["kind"] == CRD}):
            left_out.append(f"the conversion webhook of {name}, since the bundle does not hold that CRD")
        for text in left_out:
            self._note(NoteKind.NOT_EXERCISED, text)
        for obj in bundle.shipped:
            if obj["kind"] == "PodMonitor":
                self._note(NoteKind.WARNING, f"{title_of(obj)}: some releases of OLM refuse a PodMonitor")

    def _outright_refusals(self) -> Iterator[OlmRefusal]:
        bundle = self._bundle
        yield from refusals.of_kinds(without_skipped(Rendered(bundle.shipped), self._step).objects)
        yield from refusals.of_strategy(bundle)
        yield from refusals.of_modes(bundle, self._group)
        yield from refusals.of_version(bundle, self._client.api.json("GET", "/version")["gitVersion"])
        yield from refusals.of_webhooks(bundle)
        for other in self._other_releases():
            if (shared := bundle.owned_crd_names & other.bundle.owned_crd_names) and self._group.overlaps(other.group):
                message = f"OwnerConflict: {other.bundle.name} in namespace {other.namespace} owns {min(shared)} too"
                yield OlmRefusal(message, f"for an upgrade, set `release: {other.name}`")

    def _other_releases(self) -> Iterator[BundleRelease]:
        for obj in self._client.api.items(CONDITIONS):
            name = annotations_of(obj).get(conditions.RELEASE_KEY, "")
            release = self._context.releases.get(namespace_of(obj), name)
            if isinstance(release, BundleRelease) and release is not self._release:
                yield release

    def _namespaces(self) -> list[Object]:
        labels = self._group.target_labels
        targets = [{"name": name, "labels": labels} for name in self._group.targets]
        return [self._namespace, *(Addition(apiVersion="v1", kind="Namespace", metadata=item) for item in targets)]

    def _missing_definitions(self) -> list[Object]:
        step = self._step
        made = (
            list(required_stubs(self._client, self._bundle, step.cluster_scoped)) if step.missing_crds == "stub" else []
        )
        for stub in made:
            self._note(NoteKind.STUBBED, stubs.describe(stub))
        own = conditions.definition()
        return made if self._client.api.get(CRDS, None, name_of(own)) else [*made, own]

    def _unsafe_changes(self, crd: Object) -> Iterator[OlmRefusal]:
        if not (present := self._client.api.get(CRDS, None, name_of(crd))):
            return
        yield from refusals.of_stored_versions(present, crd)
        shipped = next(obj for obj in self._bundle.shipped if (obj["kind"], name_of(obj)) == (CRD, name_of(crd)))
        for refusal in invalidated(self._context, present, crd):
            if dig(shipped, "spec", "conversion", "strategy") == "Webhook":
                self._note(NoteKind.WARNING, f"{refusal.message}; OLM trusts the conversion webhook to mend that")
            else:
                yield refusal

    def _holdups(self) -> Iterator[OlmRefusal]:
        if old := self._old:
            live = self._client.api.get(CONDITIONS, old.namespace, old.bundle.name)
            if reason := conditions.upgrade_hold(live or {}):
                hint = f"operatorcondition/{old.bundle.name} holds the upgrade until its Upgradeable is True"
                yield OlmRefusal(f"OperatorConditionNotUpgradeable: {reason}", hint)
        yield from unmet(self._client, self._bundle)

    def _try_update(self, deployment: Object) -> None:
        """The old release must keep its rights if its Deployment cannot be updated."""
        if self._client.api.get(DEPLOYMENTS, namespace_of(deployment), name_of(deployment)):
            path = DEPLOYMENTS.path(namespace_of(deployment), name_of(deployment))
            self._client.api.send("PUT", path, deployment, query={"dryRun": "All"})

    def _await_first_pods(self, deployments: list[Object]) -> None:
        """A webhook on pods would otherwise race the making of the pod that serves it."""

        def have_replica_sets() -> bool:
            live = [self._client.api.get(DEPLOYMENTS, namespace_of(obj), name_of(obj)) or {} for obj in deployments]
            return all(is_observed(obj) or condition(obj, "Progressing").get("status") == "False" for obj in live)

        self._client.round_trips.require(have_replica_sets, "the bundle's Deployments to get their ReplicaSets")
        self._client.round_trips.await_controllers()

    def _prune(self, planned: list[Object], is_due: Callable[[Object], bool]) -> None:
        """Remove the release's objects that are due, unless the new bundle has them too, with an owner or without."""
        kept = {identity_of(self._placed(obj)) for obj in planned}
        dropped = [obj for obj in self._release.objects if identity_of(obj) not in kept and is_due(obj)]
        remove(self._context, dropped)
        self._release.objects = [obj for obj in self._release.objects if obj not in dropped]

    def _placed(self, obj: Object) -> Object:
        resource = self._client.discovery.find(obj["apiVersion"], obj["kind"])
        if resource and not resource.namespaced:
            obj["metadata"].pop("namespace", None)
        return obj

    def _write(self, objects: list[Object]) -> None:
        def write(obj: Object) -> None:
            resource = self._client.discovery.find(obj["apiVersion"], obj["kind"])
            assert resource
            self._context.writer.write(resource, self._placed(obj))
            others = [known for known in self._release.objects if identity_of(known) != identity_of(obj)]
            self._release.objects = [*others, obj] if goes_with_csv(obj) else others

        self._refuse(filter(None, map(self._unserved, objects)))
        self._send(objects, write)
        await_effect(self._context, objects)

    def _send(self, objects: list[Object], send: Callable[[Object], None]) -> None:
        """Like an InstallPlan, it stops at the first object that is refused."""
        for obj in objects:
            try:
                once_answered(self._context, obj, partial(send, obj))
            except Refused as error:
                finding = rejected_object(obj, error.message)
                if "field is immutable" in error.message:
                    finding = replace(finding, hint="OLM updates it in place: keep that field, or rename the object")
                raise ExpectationFailed([finding]) from None

    def _unserved(self, obj: Object) -> OlmRefusal | None:
        api_version, kind = obj["apiVersion"], obj["kind"]
        if self._client.discovery.find(api_version, kind):
            return None
        message = f"{title_of(obj)}: {not_served(self._client.version, obj)}"
        if is_built_in(api_version):
            return OlmRefusal(message, "use a version that it serves")
        return OlmRefusal(message, "install its CRD in an earlier step, or set `missingCRDs: stub`")

    def _findings(self, found: Iterable[OlmRefusal]) -> list[Finding]:
        title = title_of(self._bundle.csv)
        return [
            Finding(Cause.REJECTED, title, message, (), hint, title, signature=frozenset([message]))
            for message, hint in found
        ]

    def _refuse(self, found: Iterable[OlmRefusal]) -> None:
        if findings := self._findings(found):
            raise ExpectationFailed(findings)

    def _await(self, description: str, holdups: Callable[[], Iterable[OlmRefusal]]) -> None:
        """OLM keeps the CSV pending, since a running operator may yet clear the way."""
        if any(holdups()):
            self._context.wait(Goal(description, lambda _: self._findings(holdups()), self._context.timeout))
