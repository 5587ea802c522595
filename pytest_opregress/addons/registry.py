"""The add-ons, by their names in `cluster.addons` or in a platform's `addons`."""

from pkgutil import resolve_name

from pytest_opregress.cluster.addon import Addon, AddonHost
from pytest_opregress.kube.resources import group_of

# Each is imported when a test asks for it, so other tests do without its imports.
_CLASSES = {
    "cert-manager": "addons.cert_manager.addon:CertManager",
    "storage": "addons.storage:Storage",
    "service-ca": "platforms.openshift.service_ca.addon:ServiceCa",
    "configuration APIs": "platforms.openshift.configuration.addon:Configuration",
}
_BY_GROUP = {"cert-manager.io": "cert-manager"}


def new_addon(name: str, host: AddonHost) -> Addon:
    addon: Addon = resolve_name(f"pytest_opregress.{_CLASSES[name]}")(host)
    return addon


def addon_defining(api_version: str) -> str | None:
    """The name of the add-on that brings this group's CRDs."""
    return _BY_GROUP.get(group_of(api_version))
