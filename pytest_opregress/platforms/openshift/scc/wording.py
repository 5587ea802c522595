"""Field errors, as Kubernetes prints them."""

import json
from collections.abc import Iterable


def invalid(path: str, value: str | int | None, detail: str) -> str:
    return invalid_literal(path, json.dumps(value, ensure_ascii=False), detail)


def invalid_literal(path: str, literal: str, detail: str) -> str:
    """For a value that the caller has already written out, as Go would."""
    return f"{path}: Invalid value: {literal}: {detail}"


def forbidden(path: str, detail: str) -> str:
    return f"{path}: Forbidden: {detail}"


def go_slice(element_type: str, items: Iterable[str | int]) -> str:
    return f"[]{element_type}{{{', '.join(json.dumps(item) for item in items)}}}"


def aggregate(errors: Iterable[str]) -> str:
    distinct = list(dict.fromkeys(errors))
    return distinct[0] if len(distinct) == 1 else f"[{', '.join(distinct)}]"
