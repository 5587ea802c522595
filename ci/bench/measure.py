"""Measures the speed targets, in whole-process time with the programs cached.

Usage: measure.py [PYTEST_OPTION...]

One audit is measured if AUDITED names the install file of CloudNativePG 1.30.0, which is not a part of this project,
and another if the Go example has been built.
The options, such as --cluster-backend=kind, are for a second run of the built-in scenarios to compare with.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median

from bare import first_bound_pod
from workloads import SMALL_TESTS, workload

from pytest_opregress.text import table

REPEATS = 5
NOISE = 1.1
GO_EXAMPLE = Path(__file__).absolute().parents[2] / "examples/go-operator"
Row = tuple[str, str, str, bool]  # work, measured, target, whether it is met


class Bench:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        shutil.copy(Path(__file__).with_name("workloads.py"), folder / "test_workloads.py")

    def pytest(self, *arguments: str, **env: str) -> float:
        (self.folder / "figures.jsonl").write_text("")
        command, started = [sys.executable, "-m", "pytest", "-qq", *arguments], time.monotonic()
        done = subprocess.run(command, cwd=self.folder, env=os.environ | env, capture_output=True, text=True)
        if done.returncode:
            sys.exit(f"pytest {' '.join(arguments)} failed:\n{done.stdout}{done.stderr}")
        return time.monotonic() - started

    def figures(self, name: str) -> list[float]:
        return [json.loads(line)[name] for line in (self.folder / "figures.jsonl").read_text().splitlines()]

    def measure_unit(self) -> None:
        """A machine's speed drifts, so each part has an F of its own."""
        self.unit = median(first_bound_pod() for _ in range(3))

    def main_job(self) -> Iterator[Row]:
        slowest = max(self.pytest("--scenario=compliance-default-selector") for _ in range(REPEATS))
        yield self.in_units("compliance-default-selector, the slowest run", slowest, 3.5)

    def reuse(self) -> Iterator[Row]:
        steps = [{"apply": {"objects": [workload("Deployment")]}}, {"expect": {"pods": "deployment/a"}}]
        (self.folder / "small.yaml").write_text(json.dumps({"namespace": "small", "steps": steps}))
        own = {"TMPDIR": str(self.folder)}  # The user's own kept planes are neither used nor stopped.
        _, *again = (self.pytest("--scenario=small.yaml", "--cluster-reuse", **own) for _ in range(1 + REPEATS))
        self.pytest("--cluster-stop", **own)
        yield self.in_units("a small scenario again, with --cluster-reuse", median(again), 0.6)

    def audit(self) -> Iterator[Row]:
        if audited := os.environ.get("AUDITED"):
            seconds = self.pytest(f"--audit-operator={Path(audited).absolute()}")
            yield self.in_units("a full audit of CloudNativePG", seconds, 10)
        if (binary := GO_EXAMPLE / "bin/fixed/manager").exists():
            seconds = self.pytest(f"--audit-operator={GO_EXAMPLE}/config/default", f"--audit-binary={binary}")
            yield self.in_units("a full audit of the Go example, with its binary", seconds, 50)

    def in_units(self, work: str, seconds: float, most: float) -> Row:
        measured = f"{seconds:.2f} s = {seconds / self.unit:.3g} F of {self.unit:.2f} s"
        return work, measured, f"{most} F", seconds <= most * self.unit

    def many_tests(self) -> Iterator[Row]:
        one = self.pytest("test_workloads.py::test_small[0]")
        yield self.in_units("one more small test", (self.pytest("-k", "test_small") - one) / (SMALL_TESTS - 1), 0.06)
        for name, unit in (("seconds", "s"), ("megabytes", "MB"), ("plane_megabytes", "MB")):
            summary = median if name == "seconds" else max
            early, late = summary(self.figures(name)[200:400]), summary(self.figures(name)[-200:])
            measured = f"{early:.3g} {unit}, then {late:.3g} {unit}"
            yield f"{SMALL_TESTS:,} tests: {name.replace('_', ' ')}", measured, "no growth", late <= early * NOISE

    def many_pods(self) -> Iterator[Row]:
        self.pytest("-k", "test_many_pods")
        few, many = self.figures("cpu_seconds")
        measured = f"{few:.2f} s, then {many:.2f} s = {many / few:.1f} times"
        yield "pytest's CPU for 200 and 2,000 pods", measured, "12 times", many <= 12 * few

    def hopeless(self) -> Iterator[Row]:
        self.pytest("-k", "test_hopeless")
        slowest = max(self.figures("seconds"))
        yield "slowest of five hopeless failures", f"{slowest:.2f} s", "2 s", slowest <= 2

    def sandbox(self) -> Iterator[Row]:
        self.pytest("-k", "test_program")
        seconds = self.figures("seconds")[2:]  # The first pair includes the boot.
        added = median(seconds[1::2]) - median(seconds[::2])
        yield "a sandboxed pod, more than with `run`", f"{added:.2f} s", "0.3 s", added <= 0.3

    def many_nodes(self) -> Iterator[Row]:
        hundred, thousand = (self.pytest("-k", "test_many_nodes", NODES=count) for count in ("100", "1000"))
        (peak,) = self.figures("megabytes")
        yield self.in_units("1,000 nodes and a DaemonSet", thousand, 9)
        yield "  peak memory of pytest", f"{peak:.0f} MB", "400 MB", peak <= 400
        yield "  against 100 nodes", f"{thousand / hundred:.1f} times", "10 times", thousand <= 10 * hundred

    def idle(self) -> Iterator[Row]:
        (self.folder / "test_idle.py").write_text("import sys\ndef test_a(): assert 'kubernetes' not in sys.modules")
        added = median(self.pytest("test_idle.py") - self.pytest("test_idle.py", "-pno:opregress") for _ in range(15))
        yield "added to a project with no scenarios", f"{added * 1000:.0f} ms", "50 ms", added < 0.05

    def backends(self) -> Iterator[Row]:
        embedded = self.pytest("--scenario=*")
        yield self.in_units("the five built-in scenarios", embedded, 10)
        if other := sys.argv[1:]:
            kind = self.pytest("--scenario=*", *other)
            yield "  on kind", f"{kind:.0f} s = {kind / embedded:.1f} times", "6 times or more", kind >= 6 * embedded


def main() -> int:
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(Path(folder))
        rows: list[Row] = []
        in_units = (bench.main_job, bench.backends, bench.reuse, bench.audit, bench.many_tests, bench.many_nodes)
        for part in (*in_units, bench.many_pods, bench.hopeless, bench.sandbox, bench.idle):
            print(f"measuring {part.__name__.replace('_', ' ')}", file=sys.stderr)
            if part in in_units:
                bench.measure_unit()
            rows += part()
    shown = [(work, measured, target, "" if is_met else "MISSED") for work, measured, target, is_met in rows]
    print("\n".join(table([("work", "measured", "target", ""), *shown])))
    return 0 if all(row[3] for row in rows) else 1


if __name__ == "__main__":
    sys.exit(main())
