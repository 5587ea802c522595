"""The one place where the core names its optional products. Each is imported only once a test asks for it."""

from functools import cache
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pytest_opregress.cluster.addons import Addon, AddonHost
    from pytest_opregress.cluster.platform import Platform
    from pytest_opregress.images.store import ImageStore
    from pytest_opregress.install.installers import BundleInstaller
    from pytest_opregress.programs.cache import Programs

_ADDONS_BY_GROUP = {"cert-manager.io": "cert-manager"}


@cache
def platforms() -> dict[str, "Platform"]:
    """By the name of their profile."""
    from pytest_opregress.platforms.kubernetes import Kubernetes
    from pytest_opregress.platforms.openshift.profiles import OpenShift, OpenShift4

    return {platform.name: platform for platform in (Kubernetes(), OpenShift(), OpenShift4())}


def new_addon(name: str, host: "AddonHost") -> "Addon":
    """By its name in `cluster.addons` or in a platform's `addons`."""
    match name:
        case "cert-manager":
            from pytest_opregress.addons.cert_manager.addon import CertManager

            return CertManager(host)
        case "storage" | "network-storage":
            from pytest_opregress.addons.storage import NetworkStorage, Storage

            return Storage(host) if name == "storage" else NetworkStorage(host)
        case "mutating-policy":
            from pytest_opregress.addons.mutating_policy import MutatingPolicy

            return MutatingPolicy(host)
        case "service-ca":
            from pytest_opregress.platforms.openshift.service_ca.addon import ServiceCa

            return ServiceCa(host)
        case "configuration APIs":
            from pytest_opregress.platforms.openshift.configuration.addon import Configuration

            return Configuration(host)
    raise KeyError(name)


def addon_defining(group: str) -> str | None:
    """The name of the add-on that brings this API group's CRDs."""
    return _ADDONS_BY_GROUP.get(group)


def olm_installer() -> "BundleInstaller":
    from pytest_opregress.olm import installer

    return installer


def image_store(programs: "Programs") -> "ImageStore":
    from pytest_opregress.images.store import ImageStore

    return ImageStore(programs)
