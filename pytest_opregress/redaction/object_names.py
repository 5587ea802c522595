"""Tells the name of an object from a secret that is spelled like a part of it."""

import re
import string
from typing import Any

LONGEST = 253
_LONGEST_LABEL = 80
_CHARACTERS = string.ascii_lowercase + string.digits + ".-"
_NAME = re.compile(r"[a-z0-9][a-z0-9.:-]*")
_IMAGE = re.compile(r"[a-z0-9][a-z0-9._-]*[/:][\w./:-]+(@sha256:\w+)?")
_NAME_KEY = re.compile(r"(?!user)(name|namespace|release|serviceAccount|[a-z]\w*Name)")
_WITHOUT_NAMES = ("data", "stringData", "managedFields", "versions")
_KINDS = (
    "pod|deployment|replicaset|statefulset|daemonset|replicationcontroller|job|cronjob|service|serviceaccount|secret"
    "|configmap|namespace|node|persistentvolume(claim)?|(cluster)?role(binding)?|poddisruptionbudget|ingress|apiservice"
    "|customresourcedefinition|clusterserviceversion|(validating|mutating)webhookconfiguration"
)
_AFTER_KIND = re.compile(rf"(?i)(?<![\w/.-])({_KINDS})s?(\.[a-z0-9.]+)?(/|(?P<space> \\?\"?))$")
_AFTER_LABEL = re.compile(r"(?<![\w-])(?P<label>[\w-]+)(\.[a-z0-9.]+)?(?P<joint>/|(\\?\"?:? |\\?\":)\\?\"?)$")
_WITHIN_RBAC_NAME = re.compile(r"(system:|role(binding)?/)[a-z0-9.:-]*$")
_LABELS = re.compile(rf"(?i:{_KINDS}|container|install|uninstall)s?|{_NAME_KEY.pattern}")


class ObjectNames:
    """The names, kinds and images that one test has met. Its `Redactor` holds it."""

    def __init__(self) -> None:
        self._names: set[str] = set()
        self._kinds: set[str] = set()
        self._images: set[str] = set()

    def learn(self, name: str) -> None:
        """Only a valid object name is kept, so a password that was sent as a name stays hidden."""
        if _NAME.fullmatch(name):
            self._names.update(name.rstrip(".-").split(":"))

    def learn_title(self, title: str) -> None:
        """Learn each KIND/NAME in the title."""
        for kind, name in re.findall(r"([A-Za-z]\w*)[\w.]*/([^\s*]+)", title):
            self._kinds.add(kind.lower())
            self.learn(name)

    def learn_object(self, obj: Any) -> None:
        """Learn the kinds, images and names in the object: its own, its containers', and those that it refers to."""
        stack = [obj]
        while stack:
            item = stack.pop()
            if isinstance(item, list):
                stack += item
            if not isinstance(item, dict):
                continue
            for key, value in item.items():
                if not isinstance(value, str):
                    if key not in _WITHOUT_NAMES:
                        stack.append(value)
                elif key == "kind":
                    self._kinds.add(value.lower())
                elif key == "image" and _IMAGE.fullmatch(value):
                    self._images.add(value)
                elif _NAME_KEY.fullmatch(str(key)):
                    self.learn(value)

    def learn_from(self, other: "ObjectNames") -> None:
        self._names |= other._names
        self._kinds |= other._kinds
        self._images |= other._images

    def is_name(self, key: str, value: Any) -> bool:
        return isinstance(value, str) and value in self._names and bool(_NAME_KEY.fullmatch(key))

    def covers(self, text: str, start: int, end: int) -> bool:
        """True if text[start:end] lies within a name. If it is the whole name, the text must also use it as one."""
        if not set(text[start:end]) <= set(_CHARACTERS):
            return False
        for image in set(self._images):  # The set is copied, since a watch's thread adds to it.
            if len(image) > end - start and image in text[max(0, end - len(image)) : start + len(image)]:
                return True
        before, after = text[max(0, start - LONGEST) : start], text[end : end + LONGEST]
        lead, rest = before.rstrip(_CHARACTERS), after.lstrip(_CHARACTERS)
        head = before[len(lead) :] + text[start:end]
        tail = after[: len(after) - len(rest)].rstrip(".-")
        word = head + tail
        is_part = len(word) > end - start
        if re.match(r"\w", rest) and not after.removesuffix(rest).endswith((".", "-")):
            return False
        lead = lead[-_LONGEST_LABEL:]
        if (kind := _AFTER_KIND.search(lead)) and (not kind["space"] or (is_part and "-" in word)):
            return True
        if rest.startswith("/") and (word in self._kinds or re.fullmatch(_KINDS, word)):
            return True
        if is_part:  # A controller adds suffixes to a name, and DNS adds a domain.
            cuts = [len(head) + found.start() for found in re.finditer(r"[.-]|$", tail)]
            return any(word[:cut] in self._names for cut in cuts)
        return word in self._names and self._is_used_as_a_name(lead, rest)

    def _is_used_as_a_name(self, lead: str, rest: str) -> bool:
        if rest.startswith("/") or _WITHIN_RBAC_NAME.search(lead) or re.search(r"/[\w.*-]+ \($", lead):
            return True
        found = _AFTER_LABEL.search(lead)
        if found and found["joint"] == "/" and found["label"] in self._names:  # NAMESPACE/NAME
            return True
        return bool(found and (_LABELS.fullmatch(found["label"]) or found["label"].lower() in self._kinds))
