"""Every duration and count that a verdict depends on."""

from dataclasses import dataclass, replace

WRITES_OF_A_LOOP = 10
EXITS_OF_A_CRASH_LOOP = 3


@dataclass(frozen=True)
class Timing:
    """Every duration is in seconds."""

    timeout: float = 30  # A scenario may set its own.
    quiet: float = 2.0  # Programs are at rest this long after the last work.
    quiet_alone: float = 0.15  # Kubernetes' own controllers are at rest this long after the last change.
    quiet_for_latecomers: float = 0.6  # This replaces `quiet_alone` for Events and other derived objects.
    sustained_computing: float = 0.3  # Computing that lasts this long is work.
    most_cpu: float = 8  # Computing stops being work after this much CPU time since the test's last change.
    longest_proof: float = 15  # A restarted container must outlive its last run, of which this much counts.
    scheduler_backoff: float = 0.3  # The scheduler can take this long to try a pod again.
    controller_backoff: float = 1  # A controller that backs off for longer than this is hurried.
    exit_notice: float = 0  # A container that has exited can be called Ready for this long.
    stuck: float = 5  # Pods that have made no progress for this long are stuck, and not just slow.
    overtime: float = 15  # After the timeout and `quiet`, this long may be spent on telling stuck from slow.
    longest_grace: float = 300  # A grace period can put off the default timeout by this much.
    longest_pause: float = 0.1  # Logs and custom resources change without ending a pause between looks.
    first_progress: float = 8  # A wait prints its first line of progress after this long.
    progress_every: float = 10

    def for_test(self, timeout: float | None, quiet: float | None) -> "Timing":
        """A backend's timing, with the durations that a test has asked for."""
        own = replace(self, timeout=timeout, longest_grace=0) if timeout else self
        return replace(own, quiet=max(quiet or self.quiet, self.exit_notice))


# A real kubelet is slow to notice an exit, and its pods are slow to start.
ON_REAL_NODES = Timing(timeout=120, scheduler_backoff=11, exit_notice=2.5, stuck=15, overtime=30)
