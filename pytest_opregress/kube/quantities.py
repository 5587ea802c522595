"""Kubernetes' quantities, such as 500m and 16Gi."""

from decimal import Decimal


def quantity(written: str | float) -> Decimal:
    from kubernetes.utils import parse_quantity  # It takes a second to import, and few tests need it.

    return Decimal(parse_quantity(written))
