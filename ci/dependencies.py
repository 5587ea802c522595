"""The build's hook that leaves the CEL library out where it has no wheel, and so could not be installed.

An environment marker cannot do that, since none tells musl from glibc.
"""

from collections.abc import Iterable, Mapping
from typing import Any

from hatchling.metadata.plugin.interface import MetadataHookInterface
from packaging import tags


def dependencies_for(declared: Mapping[str, Any], platform_tags: Iterable[str]) -> list[str]:
    has_cel_wheel = not set(platform_tags).isdisjoint(declared["cel-platforms"])
    return [*declared["dependencies"], *([declared["cel-dependency"]] if has_cel_wheel else [])]


class Dependencies(MetadataHookInterface):
    def update(self, metadata: dict[str, Any]) -> None:
        metadata["dependencies"] = dependencies_for(self.config, tags.platform_tags())
