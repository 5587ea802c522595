"""The ways that a scenario points at objects, pods and nodes."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from difflib import get_close_matches

from pytest_opregress.errors import suggest
from pytest_opregress.kube.labels import Selector, refuse_curly_quotes

_SHORT_NAMES = {
    "Pod": "po",
    "Deployment": "deploy",
    "DaemonSet": "ds",
    "StatefulSet": "sts",
    "ReplicaSet": "rs",
    "ReplicationController": "rc",
    "Job": "job",
    "CronJob": "cj",
}
POD_KINDS = {
    spelling: kind for kind, short in _SHORT_NAMES.items() for spelling in (kind.lower(), f"{kind.lower()}s", short)
}
EVERY_NAME = "*"
_KIND = r"[A-Za-z][-A-Za-z0-9.]*"


@dataclass(frozen=True)
class ObjectRef:
    """KIND/NAME, with the kind in any spelling that kubectl takes. With no name, it is the objects of that kind."""

    kind: str
    name: str

    @classmethod
    def parse(cls, text: str) -> "ObjectRef":
        refuse_curly_quotes(text)
        match = re.fullmatch(rf"({_KIND})/([^\s/*%?#]+)", text.strip())
        if not match or match[2] in (".", ".."):
            raise ValueError(f"{text!r} does not name an object: write KIND/NAME, like deployment/my-operator")
        return cls(match[1], match[2])

    @classmethod
    def parse_or_kind(cls, text: str) -> "ObjectRef":
        return cls(text.strip(), "") if re.fullmatch(_KIND, text.strip()) else cls.parse(text)

    def __str__(self) -> str:
        return f"{self.kind.lower()}/{self.name}".removesuffix("/")


@dataclass(frozen=True)
class Selection:
    """Pods: those of a workload, of every workload of a kind, of a custom resource, of a label selector, or all."""

    text: str
    kind: str | None = None
    name: str | None = None
    selector: Selector | None = None
    # `a.b/c` is both an owner and a selector for a label's key. It is the owner if the server has that kind.
    owner: ObjectRef | None = None

    @classmethod
    def parse(cls, text: str) -> "Selection":
        refuse_curly_quotes(text)
        text = text.strip()
        if text == "all":
            return cls(text)
        if match := re.fullmatch(rf"({_KIND})/([^\s/=!<>,]*)", text):
            spelling = re.sub(r"(\.v1)?\.(apps|batch)$", "", match[1].lower())
            if spelling in POD_KINDS:
                name = None if match[2] == EVERY_NAME else ObjectRef.parse(text).name
                return cls(f"{POD_KINDS[spelling].lower()}/{match[2]}", POD_KINDS[spelling], name)
            kinds = [kind.lower() for kind in _SHORT_NAMES]
            if get_close_matches(spelling, kinds, cutoff=0.87):
                custom = "For a custom resource, write KIND.GROUP/NAME"
                raise ValueError(f"{match[1]!r} is not a kind that has pods: {suggest(spelling, kinds)} {custom}")
            selector = Selector.parse(text) if "." in spelling and match[1].islower() else None
            return cls(text, selector=selector, owner=ObjectRef.parse(text))
        return cls(text, selector=Selector.parse(text))

    @property
    def spans_namespaces(self) -> bool:
        return self.name is None and self.selector is None and self.owner is None

    def __str__(self) -> str:
        return self.text


@dataclass(frozen=True)
class NodeSet:
    """NODES: group names, or one label selector. A lone word is a group if there is one of that name."""

    words: tuple[str, ...]
    selector: Selector | None

    @classmethod
    def parse(cls, words: list[str]) -> "NodeSet":
        if not words:
            raise ValueError("name at least one node group, or give a label selector")
        return cls(tuple(words), Selector.parse(words[0]) if len(words) == 1 else None)

    def includes(self, group: str, labels: Mapping[str, str], groups: Collection[str]) -> bool:
        if self.selector and self.words[0] not in groups:
            return self.selector.matches(labels)
        return group in self.words

    def unknown_groups(self, groups: Collection[str]) -> list[str]:
        return [] if self.selector else [word for word in self.words if word not in groups]

    def explain_empty(self, groups: Collection[str]) -> str:
        unknown = self.unknown_groups(groups)
        word = unknown[0] if unknown else str(self)
        return f"{word!r} matches no node: correct the label selector, or name a group ({suggest(word, groups)})"

    def __str__(self) -> str:
        return ", ".join(self.words)
