"""Probes and their thresholds, on a virtual clock."""

import pytest

from pytest_opregress.kubelet.probes import Probes


class Program:
    def __init__(self, is_healthy, starved_until=0):
        self.is_healthy, self.starved_until, self.now = is_healthy, starved_until, 0

    def probe(self, probe):
        return None if self.is_healthy(self.now) else "refused"

    def is_starved(self):
        return self.now < self.starved_until


def changes(container, program, read):
    """Each time at which what is read changes."""
    probes, found = Probes(container, program, started=0), []
    last = read(probes)
    for tick in range(1200):
        program.now = tick / 10
        probes.try_those_due(program.now)
        if read(probes) != last:
            found.append(program.now)
            last = read(probes)
    return pytest.approx(found, abs=0.31)


def test_readiness_waits_for_its_delay_comes_early_and_goes_only_at_its_threshold():
    container = {"readinessProbe": {"initialDelaySeconds": 5, "periodSeconds": 10, "failureThreshold": 3}}
    assert changes(container, Program(lambda now: True), lambda probes: probes.is_ready) == [5]
    assert changes(container, Program(lambda now: 7 < now < 20 or now > 50), lambda probes: probes.is_ready) == [
        7.2,
        45,
        55,
    ]


def test_liveness_kills_at_its_threshold_but_not_while_the_machine_starves_the_start():
    container = {"livenessProbe": {"periodSeconds": 2, "failureThreshold": 3}}
    assert changes(container, Program(lambda now: False), lambda probes: probes.killed_by) == [4]
    assert changes(container, Program(lambda now: now > 60, starved_until=60), lambda probes: probes.killed_by) == []


def test_a_startup_probe_holds_the_others_back_and_its_early_tries_do_not_count():
    container = {"startupProbe": {"periodSeconds": 10, "failureThreshold": 3}, "livenessProbe": {"failureThreshold": 1}}
    assert changes(container, Program(lambda now: now > 15), lambda probes: (probes.is_ready, probes.killed_by)) == [
        15.2
    ]
    assert changes(container, Program(lambda now: False), lambda probes: probes.killed_by) == [20]


def test_liveness_is_tried_without_its_delay_until_it_passes_and_those_tries_cannot_kill():
    container = {"livenessProbe": {"initialDelaySeconds": 15, "periodSeconds": 20}}
    assert changes(container, Program(lambda now: now > 3), lambda probes: probes.liveness_failure is None) == [3.2]
    assert changes(container, Program(lambda now: False), lambda probes: probes.killed_by) == [55]
