"""Chooses the installer of a source: Helm, kubectl or OLM."""

from contextlib import suppress
from typing import Protocol

from pytest_opregress import leaves
from pytest_opregress.errors import HarnessError
from pytest_opregress.install import helm, kubectl
from pytest_opregress.install.sources import Format, Source, Sources, inline_objects
from pytest_opregress.kube.client import KubeClient
from pytest_opregress.kube.objects import Object
from pytest_opregress.live.context import StepContext
from pytest_opregress.scenario.source_steps import Apply, Install, SourceStep


class Installer(Protocol):
    """Each installer is a module with these functions."""

    def check(self, sources: Sources, step: Install, source: Source, default_namespace: str) -> set[str]:
        """Raise HarnessError for what is wrong on any cluster. Returns the names by which `uninstall` finds it."""

    def preview(self, sources: Sources, step: Install, source: Source, default_namespace: str) -> list[Object]:
        """What a first install would make, as far as can be told without a cluster."""

    def install(self, context: StepContext, step: Install, source: Source) -> None:
        """Install or upgrade, and add the release to the context's. Raises ExpectationFailed."""


class BundleInstaller(Installer, Protocol):
    def serves_service_versions(self, client: KubeClient) -> bool:
        """Whether the cluster serves ClusterServiceVersions, not counting a CRD that the imitation of OLM added."""


def installer_of(source: Source, client: KubeClient | None = None) -> Installer:
    """With no client, the choice is the one for a cluster that has no OLM."""
    if source.kind is Format.CHART:
        return helm
    if source.may_be_a_bundle:
        olm = leaves.olm_installer()
        if source.kind is Format.BUNDLE or not (client and olm.serves_service_versions(client)):
            return olm
    return kubectl


def check(sources: Sources, step: SourceStep, default_namespace: str) -> set[str]:
    """Raise HarnessError for what is wrong on any cluster. Returns the names by which `uninstall` finds it."""
    source, as_install = sources.open(step), step.as_install()
    if source.needs_an_installer:
        return installer_of(source).check(sources, as_install, source, default_namespace)
    names = kubectl.check(sources, as_install, source, default_namespace) if isinstance(step, Install) else set()
    if source.may_be_a_bundle:
        # The cluster will tell whether the source is a bundle, and the step then reports a bundle's mistakes.
        with suppress(HarnessError):
            names |= installer_of(source).check(sources, as_install, source, default_namespace)
    return names


def preview(sources: Sources, step: SourceStep, default_namespace: str) -> list[Object]:
    if isinstance(step, Apply) and step.objects:
        return inline_objects(step)
    source = sources.open(step)
    return installer_of(source).preview(sources, step.as_install(), source, default_namespace)
