"""The rules for each request that a test sends to someone's own cluster."""

import json
from contextlib import suppress

from pytest_opregress.backends.existing.journal import RUN_LABEL, Journal
from pytest_opregress.backends.existing.labelling import with_label
from pytest_opregress.backends.existing.ownership import Ownership
from pytest_opregress.backends.existing.requests import Target, is_dry_run
from pytest_opregress.kube.api import Api
from pytest_opregress.kube.errors import NotAllowed
from pytest_opregress.kube.objects import Object, labels_of
from pytest_opregress.kube.resources import NODES, SECRETS, Resource
from pytest_opregress.kube.secrets import Redactor

_ONLY_QUESTIONS = ("authentication.k8s.io", "authorization.k8s.io")
_REVIEWS = Resource("authorization.k8s.io/v1", "SelfSubjectAccessReview", "selfsubjectaccessreviews", namespaced=False)
_NEEDED_VERBS = ("create", "get", "list", "delete")


class Guard:
    """A test may create anything, and may change or delete only what is its own. The test's lease holds it."""

    def __init__(self, api: Api, journal: Journal, ownership: Ownership, redactor: Redactor) -> None:
        self._api, self._journal, self._ownership, self._redactor = api, journal, ownership, redactor
        self.failure: str | None = None  # After a write was stopped, no verdict counts, even if a script went on.
        self.denied_reads: dict[str, None] = {}  # an ordered set

    def admit(self, method: str, url: str, content_type: str, body: bytes) -> bytes:
        """The body to send in its place. Raises NotAllowed."""
        target = Target.parse(url)
        if target is None:
            if method != "GET":
                raise NotAllowed(f"{method} {url} is about no object")
            return body
        if target.is_of(SECRETS) and method != "POST":
            self._require_readable(target)
        is_harmless = method == "GET" or is_dry_run(method, url) or target.resource.group in _ONLY_QUESTIONS
        if is_harmless and target.subresource != "proxy":
            return body
        if not target.name and method != "POST":
            if not self._ownership.is_own(self._ownership.namespace(target.namespace, is_fresh=True)):
                raise NotAllowed(f"not all {target} need be the test's: delete them by name")
            return body
        live = self._ownership.metadata(target) if target.name else None
        if live and not self._ownership.is_own(live):
            raise NotAllowed(self._why_not(method, target, live))
        if live and method == "DELETE":
            self._ownership.require_unused(live)
        if not live and target.subresource == "proxy":
            raise NotAllowed(f"a request through {target} cannot be tracked")
        is_whole_object = not target.subresource and (method in ("POST", "PUT") or "apply-patch" in content_type)
        if not is_whole_object or (live and RUN_LABEL not in labels_of(live)):
            return body
        if not live:
            self._prepare_creation(target)
        return with_label(body, RUN_LABEL, self._journal.run)

    def note_answer(self, method: str, url: str, status: int, body: bytes) -> None:
        target = Target.parse(url)
        if target and not target.subresource and not is_dry_run(method, url):
            with suppress(ValueError):  # What comes as protobuf is known by its label alone.
                self._redactor.learn(obj := json.loads(body))
                if status == 201:
                    self._ownership.add(obj)

    def note_denial(self, method: str, url: str, error: NotAllowed) -> None:
        """Clients probe for what they may read, so that alone is no error."""
        if method == "GET" or is_dry_run(method, url):
            self.denied_reads[url.partition("?")[0]] = None
        else:
            self.failure = self.failure or error.message

    def _require_readable(self, target: Target) -> None:
        ownership = self._ownership
        if target.namespace and ownership.is_tests_namespace(target.namespace):
            return
        if not target.name or ((live := ownership.metadata(target)) and not ownership.is_own(live)):
            raise NotAllowed(f"{target}: no Secret is read outside the test's namespaces")

    def _prepare_creation(self, target: Target) -> None:
        if target.is_of(NODES):
            raise NotAllowed("a test cannot add nodes")
        # What holds the object would take it along when its own run cleans up.
        self._ownership.require_no_other_run(self._ownership.namespace(target.namespace, is_fresh=True))
        self._ownership.require_no_other_run(self._ownership.definition(target.resource))
        if target.collection not in self._journal.collections:
            self._require_rights(target)
            self._journal.add_collection(target.collection)

    def _require_rights(self, target: Target) -> None:
        """A test makes nothing that it could not find and remove again."""
        group, plural = target.resource.group, target.resource.plural
        served = filter(target.is_of, self._ownership.discovery.served_by(target.resource.api_version))
        lacking = []
        for verb in [verb for resource in served for verb in _NEEDED_VERBS if verb in resource.verbs]:
            spec = {
                "resourceAttributes": {"verb": verb, "group": group, "resource": plural, "namespace": target.namespace}
            }
            if not self._api.create(_REVIEWS, {"spec": spec})["status"]["allowed"]:
                lacking.append(verb)
        if lacking:
            place = f"in namespace {target.namespace}" if target.namespace else "at the cluster scope"
            raise NotAllowed(
                f"making and removing {'.'.join(filter(None, [plural, group]))} {place} takes rights that the context "
                f"lacks: {', '.join(lacking)}"
            )

    def _why_not(self, method: str, target: Target, live: Object) -> str:
        self._ownership.require_no_other_run(live)
        start = f"{target} was not created by this test, so it is not"
        if method == "DELETE" or target.subresource == "eviction":
            return f"{start} deleted"
        return f"{start} overwritten: rename yours, `skip` it, or use a `patch` step, which is undone afterwards"
