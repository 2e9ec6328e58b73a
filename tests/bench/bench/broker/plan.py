"""The sizes and the order of the runs. Acequia goes first, and no two brokers run at once."""

import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from confluent_kafka import KafkaException

from .. import BenchError
from ..figures import ACEQUIA, DISK, KAFKA, SYNCED_KAFKA, Figures, Measure, Readings
from .contenders import SYNC_EVERY_WRITE, AcequiaBroker, Contender, kafka
from .node import Node
from .perf_tools import measure_both_tools, measure_producer_tool
from .pipelined import measure_disk, measure_pipelined
from .restart import measure_restart
from .round_trips import measure_single_produces, measure_transactions
from .scale import measure_scale

# Each part, and the peers that go through it as well.
PARTS = {
    "tools": (KAFKA, SYNCED_KAFKA),
    "pipelined": (KAFKA,),
    "transactions": (KAFKA,),
    "single": (KAFKA, SYNCED_KAFKA),
    "scale": (),
    "restart": (),
}
# These measure no rate, so they run once, and their memory does not count as that of a load.
ONE_OFF = ("scale", "restart")
PEER_SETTINGS = {KAFKA: (), SYNCED_KAFKA: (SYNC_EVERY_WRITE,)}


@dataclass(frozen=True)
class Sizes:
    tool_records: int
    pipelined_mb: int
    round_trips_s: float
    partitions: int
    connections: int
    restart_mb: int
    runs: int
    warms_peers: bool

    def __str__(self) -> str:
        return (
            f"1 kB records: {self.tool_records:,} from each producer tool, {self.pipelined_mb:,} MB"
            f" pipelined; {self.partitions:,} partitions and {self.connections:,} connections;"
            f" restart on {self.restart_mb:,} MB; runs of each contender: {self.runs}"
        )


FULL = Sizes(
    tool_records=500_000,
    pipelined_mb=2000,
    round_trips_s=3,
    partitions=5000,
    connections=2000,
    restart_mb=10_000,
    runs=2,
    warms_peers=True,
)
QUICK = Sizes(
    tool_records=10_000,
    pipelined_mb=50,
    round_trips_s=0.3,
    partitions=200,
    connections=100,
    restart_mb=100,
    runs=1,
    warms_peers=False,
)


def _workload(part: str, label: str, sizes: Sizes) -> Callable[[Node], Readings]:
    # Syncing makes no difference to a reader.
    tools = measure_producer_tool if label == SYNCED_KAFKA else measure_both_tools
    workloads: dict[str, Callable[[Node], Readings]] = {
        "tools": lambda node: tools(node, sizes.tool_records),
        "pipelined": lambda node: measure_pipelined(node, sizes.pipelined_mb),
        "transactions": lambda node: measure_transactions(node, sizes.round_trips_s),
        "single": lambda node: measure_single_produces(node, sizes.round_trips_s),
        "scale": lambda node: measure_scale(node, sizes.partitions, sizes.connections),
        "restart": lambda node: measure_restart(node, sizes.restart_mb),
    }
    return workloads[part]


def _run_once(contender: Contender, label: str, part: str, sizes: Sizes) -> Readings:
    with contender.run() as node:
        try:
            readings = _workload(part, label, sizes)(node)
        except (BenchError, KafkaException, OSError) as error:
            # What a client sees usually has its cause in the broker's log.
            raise node.process.failure(f"{part}: {error}") from error
        if part not in ONE_OFF:
            readings[Measure.BROKER_MEMORY] = node.process.peak_resident_bytes() / 1e6
    return readings


def _run_acequia(binary: Path, folder: Path, parts: list[str], sizes: Sizes, out: Figures) -> None:
    acequia = AcequiaBroker(binary, folder / "broker")
    for part in parts:
        for _ in range(1 if part in ONE_OFF else sizes.runs):
            out.add_all(ACEQUIA, _run_once(acequia, ACEQUIA, part, sizes))
            # A disk's rate drifts, so it is taken right beside Acequia's.
            if part == "pipelined":
                out.add_all(DISK, measure_disk(folder, sizes.pipelined_mb))


def _run_peer(label: str, folder: Path, parts: list[str], sizes: Sizes, out: Figures) -> None:
    warm_up = replace(
        sizes, tool_records=sizes.tool_records // 2, pipelined_mb=sizes.pipelined_mb // 2
    )
    with kafka(folder / "kafka", *PEER_SETTINGS[label]) as peer:
        for part in parts:
            if sizes.warms_peers:
                print(f"{label}: warming up for {part}", file=sys.stderr)
                _run_once(peer, label, part, warm_up)
            for _ in range(sizes.runs):
                out.add_all(label, _run_once(peer, label, part, sizes))


def run(binary: Path, folder: Path, only: frozenset[str], sizes: Sizes, peers: bool) -> Figures:
    figures = Figures()
    parts = [part for part in PARTS if part in only]
    _run_acequia(binary, folder, parts, sizes, figures)
    for label in PEER_SETTINGS:
        if peers and (its_parts := [part for part in parts if label in PARTS[part]]):
            _run_peer(label, folder, its_parts, sizes, figures)
    return figures
