"""Why a step can fail."""

from enum import StrEnum


class Cause(StrEnum):
    """In order of precedence: a failed step has the first cause that applies."""

    CONTROL_PLANE_FAILED = "ControlPlaneFailed"
    API_NOT_SERVED = "ApiNotServed"
    REJECTED = "Rejected"
    DRAIN_BLOCKED = "DrainBlocked"
    UNSCHEDULABLE = "Unschedulable"
    WRONG_NODE = "WrongNode"
    CANNOT_START = "CannotStart"
    CRASHED = "Crashed"
    NODE_NOT_COVERED = "NodeNotCovered"
    MISSING = "Missing"
    MISMATCH = "Mismatch"
    LOOPING = "Looping"

    @property
    def rank(self) -> int:
        return list(Cause).index(self)
