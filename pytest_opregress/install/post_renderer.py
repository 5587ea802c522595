"""A Helm plugin that shows the plugin what Helm has rendered, and lets it answer with other objects."""

import json
import re
from pathlib import Path

import yaml

from pytest_opregress.kube.objects import Object

NAME = "opregress"
_SCRIPT = """cd "$HELM_PLUGIN_DIR" && cat >rendered.part && mv rendered.part rendered || exit
until [ -e answer ]; do sleep 0.01 && [ -e rendered ] || exit; done
cat answer
"""
_DEFINITION = {
    "apiVersion": "v1",
    "type": "postrenderer/v1",
    "name": NAME,
    "version": "1.0.0",
    "runtime": "subprocess",
    "runtimeConfig": {"platformCommand": [{"command": "/bin/sh", "args": ["${HELM_PLUGIN_DIR}/exchange.sh"]}]},
}
# Helm writes YAML anew for a post-renderer. That adds lines to `>` and `|+` texts, and drops aliased annotations.
_FRAGILE = re.compile(r"[:-] (?:(?:>[-+\d]*|\|\d?\+)(?: +#.*)?$|&\S)", re.MULTILINE)


class _Dumper(yaml.CSafeDumper):
    """It quotes every string, since Go takes more words for numbers and booleans than PyYAML does."""

    def ignore_aliases(self, data: object) -> bool:
        return True


_Dumper.add_representer(str, lambda dumper, text: dumper.represent_scalar("tag:yaml.org,2002:str", text, style='"'))


class PostRenderer:
    """The plugin's folder, for one run of Helm."""

    def __init__(self, plugins: Path) -> None:
        self._folder = plugins / NAME
        self._folder.mkdir(parents=True)
        (self._folder / "plugin.yaml").write_text(json.dumps(_DEFINITION))
        (self._folder / "exchange.sh").write_text(_SCRIPT)
        self.rendered = self._folder / "rendered"  # It appears once Helm waits for the answer.

    def answer(self, text: str) -> None:
        part = self._folder / "answer.part"
        part.write_text(f"{text}\n# Helm takes an empty answer for a fault.\n", encoding="utf-8")
        part.rename(self._folder / "answer")

    def decline(self) -> None:
        """Helm then gives up before it has recorded a release."""
        self.rendered.unlink()


def may_be_altered(text: str) -> bool:
    """Whether Helm could send other objects with a post-renderer than without one."""
    return bool(_FRAGILE.search(text))


def as_yaml(objects: list[Object]) -> str:
    return yaml.dump_all(
        json.loads(json.dumps(objects)), Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=2**30
    )
