"""The `Installer` of bundles. It does the work of an InstallPlan, and leaves the CSV to OLM or to its imitation."""

from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial

from pytest_opregress.checks.rejections import refusal_as_finding
from pytest_opregress.errors import HarnessError
from pytest_opregress.install import stubs
from pytest_opregress.install.preparation import Preparation
from pytest_opregress.install.sources import Source, Sources
from pytest_opregress.kube.client import KubeClient
from pytest_opregress.kube.errors import NotAllowed
from pytest_opregress.kube.objects import Addition, Object, dig, identity_of, name_of
from pytest_opregress.kube.resources import CRDS, NAMESPACES, OPERATOR_GROUPS, SECRETS, SERVICE_VERSIONS
from pytest_opregress.live.barriers import await_effect
from pytest_opregress.live.context import StepContext
from pytest_opregress.olm import imitation, real, refusals
from pytest_opregress.olm.bundle import CRD, Bundle
from pytest_opregress.olm.crd_upgrades import unsafe_changes
from pytest_opregress.olm.definitions import definitions, is_an_imitation
from pytest_opregress.olm.groups import Group, choose_group, contradiction, groups_in
from pytest_opregress.olm.plan import install_plan, with_olms_objects
from pytest_opregress.olm.refusals import OlmRefusal
from pytest_opregress.olm.release import BundleRelease, refuse, send
from pytest_opregress.olm.serving import AUTHORITY, secret_name, service_name
from pytest_opregress.results.result import NoteKind
from pytest_opregress.scenario.source_steps import Install


def check(sources: Sources, step: Install, source: Source, default_namespace: str) -> set[str]:
    return {_read(step, source)[1]}


def preview(sources: Sources, step: Install, source: Source, default_namespace: str) -> list[Object]:
    bundle = Bundle.of(source.content.objects, source.path)
    namespace = bundle.namespace(step.namespace, default_namespace)
    group = choose_group(bundle, step, name_of(namespace), default_namespace, None)
    planned = install_plan(bundle, group.namespace)
    return [namespace, *with_olms_objects(planned, bundle, group, _no_certificate)]


def install(context: StepContext, step: Install, source: Source) -> None:
    _Installation(context, step, *_read(step, source)).perform()


def serves_service_versions(client: KubeClient) -> bool:
    if not client.discovery.find(SERVICE_VERSIONS.api_version, SERVICE_VERSIONS.kind):
        return False
    with suppress(NotAllowed):
        return not is_an_imitation(client.api.metadata(CRDS, None, SERVICE_VERSIONS.crd_name) or {})
    return True


def _read(step: Install, source: Source) -> tuple[Bundle, str]:
    """The bundle and its release's name. Raises HarnessError for what is wrong with the bundle on any cluster."""
    if reason := contradiction(step):
        raise HarnessError(reason)
    bundle = Bundle.of(source.content.objects, source.path)
    if step.skips(bundle.csv):
        raise HarnessError("a bundle cannot be installed without its ClusterServiceVersion: take that out of `skip`")
    bundle.namespace(step.namespace, "default")
    bundle.dependencies()
    return bundle, step.release or bundle.package()


def _no_certificate(deployment: str) -> dict[str, str]:
    return dict.fromkeys(("tls.crt", "tls.key", AUTHORITY), "")


class _Installation:
    """Installs or upgrades one release."""

    def __init__(self, context: StepContext, step: Install, bundle: Bundle, name: str) -> None:
        self._context, self._step, self._bundle, self._name = context, step, bundle, name
        self._client, self._api, self._note = context.client, context.client.api, context.draft.note
        self._is_real = serves_service_versions(context.client) and real.is_running(context)
        for release in context.releases:
            if isinstance(release, BundleRelease):
                release.note_deleted_csv(self._api)
        known = self._known_release()
        self._namespace = bundle.namespace(known.namespace if known else step.namespace, context.namespace)
        place = name_of(self._namespace)
        self._release = known or BundleRelease(name, place, self._uninstall, bundle=bundle, group=Group(place))

    def perform(self) -> None:
        """The order is OLM's, so an upgrade that the operator holds back has already updated the CRDs."""
        context, bundle, release = self._context, self._bundle, self._release
        context.cluster.enter(release.namespace)
        present = groups_in(self._api, release.namespace)
        group = choose_group(bundle, self._step, release.namespace, context.namespace, self._group_to_keep(present))
        self._describe(group)
        refuse(bundle, self._refusals_of_the_plan(group, present))
        self._make_namespaces(group)
        if not self._is_real:
            self._write(self._missing_definitions())
        group = self._settle_group(group, present)
        context.releases.add(release)
        if release.is_installed:
            context.await_rest("the installed operator to settle")
        replaces = release.bundle.name if release.is_installed and release.bundle.name != bundle.name else ""
        planned = install_plan(bundle, release.namespace, replaces)
        whole = with_olms_objects(planned, bundle, group, _no_certificate if self._is_real else self._certificate_of)
        in_plan = set(map(identity_of, planned))
        preparation = Preparation(context, self._step, release.namespace)
        objects = preparation.adapted(planned if self._is_real else whole)
        first = [obj for obj in objects if identity_of(obj) in in_plan]
        olms = [obj for obj in (whole if self._is_real else objects) if identity_of(obj) not in in_plan]
        if self._is_real:
            real.require_no_skips(self._step, olms)
        self._write_crds([obj for obj in first if obj["kind"] == CRD])
        preparation.make_stubs([*first, *olms])
        rest = [obj for obj in first if obj["kind"] != CRD]
        if self._is_real:
            refuse(bundle, refusals.of_dependencies(self._client, bundle))
            self._write(rest)
            real.await_install(context, release, bundle, group, first)
        else:
            imitation.Installation(context, release, bundle, group, self._certificate_of).perform(rest, olms)
        preparation.note_unmet_scopes()

    def _uninstall(self, context: StepContext) -> None:
        uninstall = real.uninstall if self._is_real else imitation.uninstall
        uninstall(context, self._release)

    def _known_release(self) -> BundleRelease | None:
        """An upgrade stays in its namespace, whichever the new bundle suggests."""
        releases, step = self._context.releases, self._step
        known = releases.get(name_of(self._bundle.namespace(step.namespace, self._context.namespace)), self._name)
        if known and not isinstance(known, BundleRelease):
            raise HarnessError(f"the release {self._name!r} was not installed from a bundle: set another `release`")
        with suppress(HarnessError):
            known = known or releases.find(self._name, step.namespace)
        return known if isinstance(known, BundleRelease) and known.name == self._name else None

    def _other_releases(self) -> list[BundleRelease]:
        releases = self._context.releases
        return [other for other in releases if isinstance(other, BundleRelease) and other is not self._release]

    def _group_to_keep(self, present: list[Group]) -> Group | None:
        """A group that the plugin made for a release that was refused or uninstalled binds no later one."""
        releases = [self._release, *self._other_releases()]
        is_used = any(item.is_installed and item.namespace == self._release.namespace for item in releases)
        return next((group for group in present if is_used or not group.is_the_plugins), None)

    def _describe(self, group: Group) -> None:
        bundle = self._bundle
        targets = f" ({', '.join(group.targets)})" if group.targets else ""
        self._note(NoteKind.INFO, f"{bundle.name}: namespace {group.namespace}, install mode {group.mode}{targets}")
        left_out = ["OLM's catalogs and Subscriptions"]
        if self._release.is_installed:
            left_out.append("whether a catalog offers this upgrade (`replaces`, `skips` and `olm.skipRange`)")
        if any(item.get("type") != "olm.gvk" for item in bundle.dependencies()):
            left_out.append(f"the packages and constraints in the dependencies.yaml of {bundle.name}")
        for text in left_out:
            self._note(NoteKind.NOT_EXERCISED, text)

    def _refusals_of_the_plan(self, group: Group, present: list[Group]) -> Iterator[OlmRefusal]:
        bundle = self._bundle
        yield from refusals.of_kinds([obj for obj in bundle.shipped if not self._step.skips(obj)])
        yield from refusals.of_own_version(bundle)
        if len(present) > 1:
            message = f"the namespace {group.namespace} has {len(present)} OperatorGroups"
            yield OlmRefusal("TooManyOperatorGroups", message, "keep one, or install in another namespace")
        for other in self._other_releases():
            shared = bundle.owned_crd_names & other.bundle.owned_crd_names if group.overlaps(other.group) else set()
            is_the_same = other.namespace == group.namespace and other.bundle.name == bundle.name
            if other.is_installed and (shared or is_the_same):
                what = f"owns {min(shared)} too" if shared else "is installed already"
                message = f"{other.bundle.name} in namespace {other.namespace} {what}"
                yield OlmRefusal("OwnerConflict", message, f"for an upgrade, set `release: {other.name}`")

    def _make_namespaces(self, group: Group) -> None:
        cluster, made = self._context.cluster, []
        for name in dict.fromkeys((group.namespace, *group.targets)):
            namespace = {"apiVersion": NAMESPACES.api_version, "kind": NAMESPACES.kind, "metadata": {"name": name}}
            with refusal_as_finding(namespace):
                if self._context.writer.ensure_namespace(name):
                    made.append(namespace)
        await_effect(self._context, made)
        has_template = bool(self._namespace["metadata"].keys() - {"name"})
        if not has_template:
            return
        if cluster.is_shared and cluster.is_preinstalled(self._api.get(NAMESPACES, None, group.namespace) or {}):
            text = f"the namespace template of {self._bundle.name}, since {group.namespace} is not the test's"
            self._note(NoteKind.NOT_EXERCISED, text)
        else:
            self._write([self._namespace])

    def _missing_definitions(self) -> list[Object]:
        find = self._client.discovery.find
        return [crd for resource, crd in definitions().items() if not find(resource.api_version, resource.kind)]

    def _settle_group(self, wanted: Group, present: list[Group]) -> Group:
        """A namespace has one group, so its targets change only if no other operator is in it."""
        if present and present[0].targets == wanted.targets:
            return present[0]
        for other in self._other_releases():
            if other.namespace == wanted.namespace and other.is_installed:
                raise HarnessError(
                    f"the OperatorGroup of namespace {wanted.namespace} is that of {other.name}, with other targets: "
                    "remove `installMode` and `targetNamespaces`, or choose another `namespace`"
                )
        manifest = Group(wanted.namespace, wanted.targets, present[0].name if present else "").manifest()
        if self._step.skips(manifest) and not any(map(OPERATOR_GROUPS.is_kind_of, self._bundle.shipped)):
            raise HarnessError("a bundle needs an OperatorGroup: take it out of `skip`, or apply your own first")
        if present:
            change = manifest | {"spec": {"selector": None, "targetNamespaces": None} | manifest["spec"]}
            send(self._context, manifest, partial(self._api.patch, OPERATOR_GROUPS, manifest, change))
        else:
            self._write([manifest])
        return groups_in(self._api, wanted.namespace)[0]

    def _certificate_of(self, deployment: str) -> dict[str, str]:
        from pytest_opregress.olm.certificates import secret_data  # Most bundles do without X.509.

        namespace = self._release.namespace
        present = self._api.get(SECRETS, namespace, secret_name(deployment))
        return secret_data(service_name(deployment), namespace, present, datetime.now(UTC))

    def _write_crds(self, crds: list[Object]) -> None:
        bundle = self._bundle
        converting = [crd for crd in bundle.crd_files if dig(crd, "spec", "conversion", "strategy") == "Webhook"]
        unsafe: list[OlmRefusal] = []
        for crd in crds:
            unsafe += unsafe_changes(self._context, crd, has_conversion=name_of(crd) in map(name_of, converting))
        refuse(bundle, unsafe)
        made = list(self._required_stubs()) if self._step.missing_crds == "stub" else []
        for stub in made:
            self._note(NoteKind.STUBBED, stubs.describe(stub))
        self._write([*crds, *made])

    def _required_stubs(self) -> Iterator[Object]:
        """A stub for each required CRD that is missing, under the name that the CSV gives it."""
        required = self._bundle.crds("required")
        for name in dict.fromkeys(str(item.get("name")) for item in required):
            if self._api.metadata(CRDS, None, name):
                continue
            plural, _, group = name.partition(".")
            samples = [
                {"apiVersion": f"{group}/{item.get('version')}", "kind": str(item.get("kind")), "metadata": {}}
                for item in required
                if item.get("name") == name
            ]
            for stub in stubs.crds(samples, self._step.cluster_scoped):
                stub["metadata"]["name"], stub["spec"]["names"]["plural"] = name, plural
                yield Addition(stub)

    def _write(self, objects: list[Object]) -> None:
        self._release.write(self._context, objects, self._bundle)
