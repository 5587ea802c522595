"""The platforms, by the name of their profile."""

from pytest_opregress.cluster.platform import Platform
from pytest_opregress.platforms.kubernetes import Kubernetes
from pytest_opregress.platforms.openshift.platform import OpenShift
from pytest_opregress.platforms.openshift.platform_4 import OpenShift4
from pytest_opregress.scenario.cluster import ClusterSpec

PLATFORMS: dict[str, Platform] = {platform.name: platform for platform in (Kubernetes(), OpenShift(), OpenShift4())}


def platform_of(cluster: ClusterSpec) -> Platform:
    return PLATFORMS[cluster.profile]
