"""Why the server does not serve an API, and what to do about it."""

import re
from collections.abc import Iterable
from contextlib import suppress

from pytest_opregress.checks.view import View
from pytest_opregress.kube.errors import NotAllowed, WebhookUnavailable
from pytest_opregress.kube.objects import api_client_config, condition, dig, is_true, name_of, title_of
from pytest_opregress.kube.resources import API_SERVICES, CRDS, Resource, group_of, is_built_in

# These went with no successor, so no switch brings them back.
_REMOVED_KINDS = ("PodSecurityPolicy", "PodPreset", "AuditSink")


def dead_api_services(view: View, group: str | None = None) -> list[str]:
    """Each of the test's APIServices that does not answer, with the server's reason."""
    with suppress(NotAllowed):
        return [
            f"{title_of(item)} is not available: {condition(item, 'Available').get('message', 'it has not answered')}"
            for item in view.items(API_SERVICES)
            if dig(item, "spec", "service") and not is_true(item, "Available") and not view.is_preinstalled(item)
            if group in (None, dig(item, "spec", "group"))
        ]
    return []


def failing_conversions(view: View) -> list[str]:
    """The server's error for each kind that it cannot list, because its conversion webhook does not answer."""
    errors = []
    with suppress(NotAllowed):
        for crd in filter(api_client_config, view.items(CRDS)):
            try:
                if resource := view.resolve(name_of(crd)):
                    view.items(resource)
            except WebhookUnavailable as error:
                errors.append(error.message)
    return errors


def move_hint(served: Iterable[Resource], api_version: str, kind: str) -> str:
    """Where the server does have this kind; empty if nowhere. Another product's kind of that name does not count."""
    group = group_of(api_version)
    may_be_built_in = is_built_in(api_version) or "." not in group  # The group of a CRD has a dot.
    namesakes = [item for item in served if item.kind == kind]
    found = [item for item in namesakes if item.group == group]
    found += [item for item in namesakes if may_be_built_in and is_built_in(item.api_version)]
    return f"move it to {found[0].api_version}" if found else ""


def unserved_hint(served: Iterable[Resource], api_version: str, kind: str) -> str:
    if hint := move_hint(served, api_version, kind):
        return hint
    if is_built_in(api_version):
        return switch_hint(api_version, kind) or "drop it: this version has no such kind"
    return "apply its CRD first, or set `missingCRDs: stub`"


def switch_hint(api_version: str, kind: str) -> str:
    """How to get an alpha or beta API, which a server can have and yet not serve. Empty for any other."""
    if not (is_built_in(api_version) and re.search(r"\d(alpha|beta)\d", api_version)) or kind in _REMOVED_KINDS:
        return ""
    return f"if it is only switched off, add `apis: [{api_version}]` to `cluster`, and its gate to `featureGates`"
