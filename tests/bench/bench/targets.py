"""Acequia's speed targets, and how a set of figures stands against them."""

import operator
from dataclasses import dataclass

from .figures import (
    ACEQUIA,
    COPY,
    DEBEZIUM,
    DISK,
    KAFKA,
    PACED_READER,
    RECVLOGICAL,
    SYNCED_KAFKA,
    Figures,
    Measure,
)

RELATIONS = {"at least": operator.ge, "at most": operator.le, "under": operator.lt}


@dataclass(frozen=True)
class Target:
    """Bounds Acequia's ratio to `peer`, or without a peer its own figure."""

    measure: Measure
    relation: str
    bound: float
    peer: str | None = None


TARGETS = (
    Target(Measure.BACKLOG, "at least", 3, DEBEZIUM),
    Target(Measure.BACKLOG, "at least", 1.7, RECVLOGICAL),
    Target(Measure.BACKLOG, "at least", 0.85, PACED_READER),
    Target(Measure.SNAPSHOT, "at least", 5, DEBEZIUM),
    Target(Measure.SNAPSHOT, "at least", 0.6, COPY),
    Target(Measure.LATENCY_P50, "under", 1, DEBEZIUM),
    Target(Measure.LATENCY_P99, "at most", 0.5, DEBEZIUM),
    Target(Measure.CPU, "at most", 0.1, DEBEZIUM),
    Target(Measure.PEAK_MEMORY, "under", 100),
    Target(Measure.IDLE_MEMORY_FRESH, "under", 25),
    Target(Measure.IDLE_MEMORY_FULL, "under", 25),
    Target(Measure.READY_FRESH, "at most", 100),
    Target(Measure.READY_FULL, "at most", 100),
    Target(Measure.PRODUCE_DEFAULT, "at least", 1, KAFKA),
    Target(Measure.PRODUCE_DEFAULT, "at least", 3, SYNCED_KAFKA),
    Target(Measure.PRODUCE_LARGE, "at least", 1, KAFKA),
    Target(Measure.CONSUME, "at least", 1, KAFKA),
    Target(Measure.PRODUCE_DEFAULT_CPU, "at most", 0.5, KAFKA),
    Target(Measure.PRODUCE_LARGE_CPU, "at most", 0.5, KAFKA),
    Target(Measure.CONSUME_CPU, "at most", 0.5, KAFKA),
    Target(Measure.PIPELINED, "at least", 0.7, DISK),
    Target(Measure.TRANSACTIONS, "at least", 2, KAFKA),
    Target(Measure.SINGLE_PRODUCES, "at least", 2, SYNCED_KAFKA),
    Target(Measure.BROKER_MEMORY, "under", 100),
    Target(Measure.SCALE_MEMORY, "under", 300),
    Target(Measure.RESTART, "under", 2000),
)


@dataclass(frozen=True)
class Verdict:
    target: Target
    value: float

    @property
    def met(self) -> bool:
        return bool(RELATIONS[self.target.relation](self.value, self.target.bound))


def verdicts(figures: Figures) -> list[Verdict]:
    """Judges the targets for which this run has figures."""
    judged = []
    for target in TARGETS:
        ours = figures.get(target.measure, ACEQUIA)
        theirs = figures.get(target.measure, target.peer) if target.peer else 1
        if ours is not None and theirs:
            judged.append(Verdict(target, ours / theirs))
    return judged
