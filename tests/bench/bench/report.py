"""Describes the machine, and sets out the results as Markdown or JSON."""

import json
import os
import platform
import re
from collections.abc import Sequence
from pathlib import Path

import psutil

from .figures import CONTENDERS, Figures, Measure, rounded
from .targets import Verdict, verdicts


def describe_machine(folder: Path) -> str:
    """Names the file system that holds `folder` too, since it decides what a sync costs."""
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    mounts = [m for m in psutil.disk_partitions(all=True) if folder.is_relative_to(m.mountpoint)]
    mount = max(reversed(mounts), key=lambda m: len(m.mountpoint))
    return (
        f"{len(os.sched_getaffinity(0))} cores of {model[1] if model else platform.machine()},"
        f" {psutil.virtual_memory().total / 2**30:.0f} GiB, Linux {platform.release()},"
        f" {mount.fstype}"
    )


def _table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def _figures_table(figures: Figures) -> str:
    present = [name for name in CONTENDERS if any(name == who for _, who in figures.runs)]
    rows = []
    for measure in Measure:
        values = [figures.get(measure, name) for name in present]
        cells = ["" if value is None else rounded(value) for value in values]
        if any(cells):
            rows.append([f"{measure.title} ({measure.unit})", *cells])
    return _table(["Measure", *present], rows)


def _verdict_row(verdict: Verdict) -> list[str]:
    target = verdict.target
    unit = "x" if target.peer else f" {target.measure.unit}"
    return [
        target.measure.title,
        target.peer or "",
        f"{rounded(verdict.value)}{unit}",
        f"{target.relation} {target.bound:g}{unit}",
        "met" if verdict.met else "**missed**",
    ]


def as_markdown(setup: dict[str, str], figures: Figures) -> str:
    tables = [_table(["Setup", ""], list(setup.items())), _figures_table(figures)]
    if rows := [_verdict_row(verdict) for verdict in verdicts(figures)]:
        tables.append(_table(["Measure", "Against", "Acequia", "Target", "Result"], rows))
    return "\n\n".join(tables)


def as_json(setup: dict[str, str], figures: Figures) -> str:
    measured = [
        {
            "measure": measure.name.lower(),
            "contender": contender,
            "unit": measure.unit,
            "value": measure.pick(runs),
            "runs": runs,
        }
        for (measure, contender), runs in figures.runs.items()
    ]
    judged = [
        {
            "measure": verdict.target.measure.name.lower(),
            "against": verdict.target.peer,
            "value": verdict.value,
            "relation": verdict.target.relation,
            "bound": verdict.target.bound,
            "met": verdict.met,
        }
        for verdict in verdicts(figures)
    ]
    document = {"version": 1, "setup": setup, "figures": measured, "targets": judged}
    return json.dumps(document, indent=2) + "\n"
