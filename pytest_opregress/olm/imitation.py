"""Turns a ClusterServiceVersion into Deployments, webhooks and a phase, where no real OLM runs."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial

from pytest_opregress.checks.rejections import refusal_as_finding
from pytest_opregress.kube.objects import (
    Object,
    api_service_name,
    condition,
    dig,
    is_observed,
    labels_of,
    name_of,
    title_of,
)
from pytest_opregress.kube.resources import DEPLOYMENTS, NAMESPACES, OPERATOR_GROUPS, RBAC, SERVICE_VERSIONS, group_of
from pytest_opregress.live.barriers import await_effect
from pytest_opregress.live.context import StepContext
from pytest_opregress.olm import refusals
from pytest_opregress.olm.bundle import Bundle
from pytest_opregress.olm.controller import (
    NAME,
    CsvController,
    Installed,
    end_conversions,
    failed_install,
    own_annotations,
    proxy_variables,
    replace_spec,
    write_status,
)
from pytest_opregress.olm.definitions import CONDITIONS
from pytest_opregress.olm.deployments import with_variables
from pytest_opregress.olm.groups import Group
from pytest_opregress.olm.plan import install_plan, is_caller, with_olms_objects
from pytest_opregress.olm.refusals import OlmRefusal
from pytest_opregress.olm.release import BundleRelease, refuse, remove, send
from pytest_opregress.results.findings import ExpectationFailed, Finding
from pytest_opregress.results.result import NoteKind
from pytest_opregress.verdict.policy import Goal


def uninstall(context: StepContext, release: BundleRelease) -> None:
    _controller(context).forget(release)
    end_conversions(context.client.api, release.bundle.conversions)
    remove(context, release.objects)


def _controller(context: StepContext) -> CsvController:
    if not (controller := context.addons.get(NAME)):
        context.addons.add(NAME, controller := CsvController(context.client))
        context.draft.stand_ins.append(f"{NAME}: {controller.stand_in}")
    assert isinstance(controller, CsvController)
    return controller


class Installation:
    """Does within one step what OLM does for a new CSV. The `CsvController` takes over from there."""

    def __init__(
        self,
        context: StepContext,
        release: BundleRelease,
        bundle: Bundle,
        group: Group,
        certificate_of: Callable[[str], dict[str, str]],
    ) -> None:
        self._context, self._release, self._bundle, self._group = context, release, bundle, group
        self._client, self._api = context.client, context.client.api
        self._old = release.bundle if release.is_installed else None
        self._controller, self._certificate_of = _controller(context), certificate_of

    def perform(self, planned: list[Object], made: list[Object]) -> None:
        """`planned` is what the InstallPlan has yet to write after the CRDs, and `made` what OLM makes of the CSV."""
        try:
            self._write_plan(planned)
            self._install(planned, made)
        except ExpectationFailed:
            # The CRDs were written with their conversion webhooks, which a refused bundle will not serve.
            served = self._release.bundle.conversions if self._release.is_installed else {}
            shipped = set(map(name_of, self._bundle.crd_files))
            end_conversions(self._api, (shipped & self._bundle.conversions.keys()) - served.keys())
            raise

    def _write_plan(self, planned: list[Object]) -> None:
        """The plan may write the installed CSV anew, which the controller must not take for an edit."""
        installed = self._controller.forget(self._release)
        try:
            self._release.write(self._context, planned, self._bundle)
        finally:
            if installed:
                installed.csv = self._live_csv(self._release.bundle) or installed.csv
            self._controller.follow(self._release, installed)

    def _install(self, planned: list[Object], made: list[Object]) -> None:
        context, release, bundle, controller = self._context, self._release, self._bundle, self._controller
        if release.bundle.name == bundle.name:
            controller.follow(release, None)  # From here on, this step sets the CSV's phase.
        self._describe()
        self._resolve_targets()
        refuse(bundle, self._recorded(self._outright_refusals()))
        if self._holdups():  # A running operator may yet clear the way.
            context.wait(Goal("the bundle's requirements to be met", lambda _: self._holdups(), context.timeout))
        controller.forget(release)
        if self._old and self._old.name != bundle.name:
            self._set_status(self._old, "Replacing", "BeingReplaced", f"being replaced by csv: {bundle.name}")
        try:
            installed = self._make([*planned, *made], made)
        except ExpectationFailed as failure:
            self._set_status(bundle, **failed_install(failure.findings[0].message))
            controller.follow(release, None)
            raise
        controller.follow(release, installed)
        if self._old:
            context.await_rest("the new release's pods to replace the old ones")
        release.prune(context, [*planned, *made], lambda _: True)
        controller.follow(release, installed)

    def _make(self, everything: list[Object], made: list[Object]) -> Installed:
        context, release, bundle = self._context, self._release, self._bundle
        deployments, callers = list(filter(DEPLOYMENTS.is_kind_of, made)), list(filter(is_caller, made))
        release.write(context, [obj for obj in made if obj not in deployments and obj not in callers], bundle)
        csv = self._live_csv(bundle) or bundle.csv
        proxy = proxy_variables(self._client)
        proxied = [with_variables(deployment, proxy) for deployment in deployments]
        for deployment in proxied:  # The old release must keep its rights if its Deployment cannot be updated.
            send(context, deployment, partial(replace_spec, self._api, deployment, dryRun="All"))
        # OLM takes the old rights once the new pods are up, which would leave to chance what those got done with them.
        release.prune(context, everything, lambda obj: is_caller(obj) or group_of(obj["apiVersion"]) == RBAC)
        for deployment in proxied:
            send(context, deployment, partial(replace_spec, self._api, deployment))
        release.write(context, proxied, bundle)
        release.bundle, release.group, release.is_installed = bundle, self._group, True
        if callers:
            self._await_first_pods(deployments)
            release.write(context, callers, bundle)
        # A backend leaves out an APIService that no program can answer.
        sent = set(map(name_of, callers))
        apis = [api for api in bundle.api_services("owned") if api_service_name(api) in sent]
        return Installed(csv, deployments, partial(self._deployments_of, set(map(name_of, deployments))), apis, proxy)

    def _deployments_of(self, names: set[str], csv: Object) -> list[Object]:
        """The Deployments of these names, for the CSV as it has been edited."""
        metadata = self._bundle.csv["metadata"] | {"annotations": own_annotations(csv)}
        bundle = replace(self._bundle, csv=csv | {"metadata": metadata})
        planned = install_plan(bundle, self._group.namespace)
        objects = with_olms_objects(planned, bundle, self._group, self._certificate_of)
        return [obj for obj in objects if DEPLOYMENTS.is_kind_of(obj) and name_of(obj) in names]

    def _live_csv(self, bundle: Bundle) -> Object | None:
        return self._api.get(SERVICE_VERSIONS, self._group.namespace, bundle.name)

    def _describe(self) -> None:
        bundle, note = self._bundle, self._context.draft.note
        for name in sorted(bundle.conversions.keys() - set(map(name_of, bundle.crd_files))):
            note(NoteKind.NOT_EXERCISED, f"the conversion webhook of {name}, since the bundle does not hold that CRD")
        if self._old and self._old.name != bundle.name:
            phase = dig(self._live_csv(self._old), "status", "phase")
            if phase not in ("Succeeded", "Replacing"):
                note(NoteKind.WARNING, f"{self._old.name} was {phase}, and OLM upgrades only a CSV that has Succeeded")

    def _resolve_targets(self) -> None:
        """The group's webhooks select its targets by a label."""
        group, cluster, labelled = self._group, self._context.cluster, []
        write_status(self._client, OPERATOR_GROUPS, group.manifest(), {"namespaces": list(group.targets or [""])})
        bearers = self._api.items(NAMESPACES, labelSelector=next(iter(group.target_labels)))
        for name in {*group.targets, *map(name_of, bearers)}:
            namespace = self._api.get(NAMESPACES, None, name) or {}
            labels = group.target_labels if name in group.targets else dict.fromkeys(group.target_labels)
            if not labels.items() <= labels_of(namespace).items():
                with refusal_as_finding(namespace):
                    cluster.patch(NAMESPACES, namespace, {"metadata": {"labels": labels}})
                labelled.append(namespace)
        await_effect(self._context, labelled)

    def _outright_refusals(self) -> Iterator[OlmRefusal]:
        bundle = self._bundle
        yield from refusals.of_modes(bundle, self._group)
        yield from refusals.of_strategy(bundle)
        yield from refusals.of_version(bundle, self._api.json("GET", "/version")["gitVersion"])
        yield from refusals.of_webhooks(bundle)

    def _holdups(self) -> list[Finding]:
        found = list(refusals.of_requirements(self._client, self._bundle))
        held = self._api.get(CONDITIONS, self._group.namespace, self._old.name) if self._old else None
        if held and (reason := refusals.upgrade_hold(held)):
            hint = f"{title_of(held)} holds the upgrade until its Upgradeable is True"
            found.insert(0, OlmRefusal("OperatorConditionNotUpgradeable", reason, hint))
        return [refusal.finding(self._bundle.csv) for refusal in self._recorded(found)]

    def _recorded(self, found: Iterable[OlmRefusal]) -> list[OlmRefusal]:
        """Returns the refusals, having written the first to the CSV's status."""
        if listed := list(found):
            self._set_status(self._bundle, listed[0].phase, listed[0].reason, listed[0].message)
        return listed

    def _set_status(self, bundle: Bundle, phase: str, reason: str, message: str) -> None:
        csv = {"metadata": {"name": bundle.name, "namespace": self._group.namespace}}
        write_status(self._client, SERVICE_VERSIONS, csv, {"phase": phase, "reason": reason, "message": message})

    def _await_first_pods(self, deployments: list[Object]) -> None:
        """A webhook on pods would otherwise race the making of the pod that serves it."""

        def have_replica_sets() -> bool:
            live = [self._api.get(DEPLOYMENTS, self._group.namespace, name_of(obj)) or {} for obj in deployments]
            return all(is_observed(obj) or condition(obj, "Progressing").get("status") == "False" for obj in live)

        self._client.round_trips.require(have_replica_sets, "the bundle's Deployments to get their ReplicaSets")
        self._client.round_trips.await_controllers()
