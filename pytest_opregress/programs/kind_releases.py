"""Which node image and which release of kind go with a version of Kubernetes."""

import re

from pytest_opregress.programs.versions import Version

TESTED_KIND, NEWEST_KIND = "0.31.0", "0.33.0"
# The newest patch release that the kind project had published an image for, as of each of those.
_TESTED_KINDS_IMAGES = {20: 15, 21: 14, 22: 17, 23: 17, 24: 17, 25: 16, 26: 15, 27: 16, 28: 15, 29: 14}
_TESTED_KINDS_IMAGES |= {30: 13, 31: 14, 32: 11, 33: 7, 34: 3}
_NEWEST_KINDS_IMAGES = {35: 8, 36: 4, 37: 0}


def official_image(version: Version) -> str:
    """For a version that is newer than the tables, the first release of it is the best guess."""
    usual = (_TESTED_KINDS_IMAGES | _NEWEST_KINDS_IMAGES).get(version.minor, 0)
    return f"kindest/node:v1.{version.minor}.{usual if version.patch is None else version.patch}"


def kind_release(version: Version) -> str:
    """kind cannot load anything into a node image that was built for a later kind, whatever its Kubernetes."""
    return TESTED_KIND if (version.patch or 0) <= _TESTED_KINDS_IMAGES.get(version.minor, -1) else NEWEST_KIND


def version_in_tag(image: str | None) -> Version | None:
    """Raises ValueError if it is too old."""
    found = re.search(r":v?(1\.\d+(\.\d{1,3}\b)?)", image or "")
    return Version.parse(found[1]) if found else None
