"""The differences from the real OLM that docs/reference/bundles.md lists. Any other fails the comparison."""

import copy
import re

_BOOKKEEPING = re.compile(r"olm\.(providedAPIs|copiedFrom|opgroup\.permissions/.*|.*hash)|olmcahash")
# The imitation marks these as the CSV's own, and OLM as belonging to something that goes with the CSV.
_OTHERWISE_OWNED = re.compile(
    r"(Role|RoleBinding)/(?!home/\().*|OperatorCondition/.*|ClusterRole/.*-v1-(admin|edit|view|crdview)"
)


def without_listed_differences(snapshot):
    kept = {}
    for key, content in copy.deepcopy(snapshot).items():
        stage, title = key.split(": ")
        is_a_copy = content.get("status", {}).get("reason") == "Copied"
        is_left_behind = stage == "uninstalled" and title.endswith("-service-auth-reader")
        if is_a_copy or is_left_behind or title.startswith("ClusterRole/olm.og."):
            continue
        for field in ("labels", "annotations"):
            content[field] = {
                name: value for name, value in content.get(field, {}).items() if not _BOOKKEEPING.fullmatch(name)
            }
        if _OTHERWISE_OWNED.fullmatch(title):
            content.pop("owners", None)
            content["labels"] = {
                name: value for name, value in content["labels"].items() if not name.startswith("olm.")
            }
        if title.startswith("ClusterServiceVersion/"):
            content.pop("finalizers", None)
        if title.startswith("OperatorGroup/"):
            content.setdefault("spec", {}).pop("upgradeStrategy", None)
        kept[key] = content
    return kept
