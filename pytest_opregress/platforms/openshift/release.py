"""Which OpenShift goes with a version of Kubernetes."""

from pytest_opregress.programs.versions import Version


def release_of(version: Version) -> int:
    """The N of OpenShift 4.N."""
    return version.minor - 13
