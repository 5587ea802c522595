"""Every duration of a wait."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Timing:
    """In seconds. The test's `Waiter` holds it, and fills in those that depend on the backend."""

    quiet_alone: float = 0.15  # Rest takes this long with only Kubernetes' own controllers at work,
    quiet_for_latecomers: float = 0.6  # this long for Events and objects that a controller derives from others,
    quiet_with_operator: float = 2.0  # and this long after an operator's last work.
    restless: float = 6  # This long after the test's last change, what an operator only repeats is not work.
    sustained_computing: float = 0.3  # Computing that lasts this long is work,
    most_cpu: float = 8  # until an operator has used this much CPU time since the test's last change.
    scheduler_backoff: float = 0.3  # The scheduler can take this long to try a pod again.
    controller_backoff: float = 1  # A controller that backs off for longer than this is hurried.
    exit_notice: float = 0  # A container that has exited can be called Ready for this long.
    stuck: float = 5  # Pods that have made no progress for this long are stuck, and not just slow.
    overtime: float = 15  # After the timeout, this long may be spent on telling which of the two they are.
    longest_pause: float = 0.1  # Logs and custom resources change without ending a pause.
    first_progress: float = 8
    progress_every: float = 10

    @classmethod
    def for_backend(cls, scheduler_backoff: float, exit_notice: float, is_shared: bool = False) -> "Timing":
        """A kubelet that is slow to notice an exit is a real one, whose pods are also slow to start."""
        slow = {"quiet_with_operator": max(2, exit_notice), "stuck": 15, "overtime": 30} if exit_notice else {}
        slow |= {"longest_pause": 0.5} if is_shared else {}  # Others need the server too.
        return cls(scheduler_backoff=scheduler_backoff, exit_notice=exit_notice, **slow)
