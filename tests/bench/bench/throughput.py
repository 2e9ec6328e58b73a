"""Times a product as it moves a backlog or a table into a topic."""

import os
import sys
import time
from contextlib import closing
from dataclasses import dataclass

from .end_offset import EndOffset
from .figures import Figures, Measure
from .product import Connector, Job, Product, Running
from .service import PATIENCE_S
from .topic import check_complete

SHORTEST_PAUSE_S = 0.003


@dataclass(frozen=True)
class Sighting:
    at_s: float
    records: int
    cpu_s: float


def _watch(running: Running, rows: int) -> tuple[Sighting, Sighting]:
    """Polls the end offset; returns the first sighting of any record and the first of all."""
    first: Sighting | None = None
    seen, moved_at = 0, time.perf_counter()
    with closing(EndOffset(running.broker_port, running.connector.topic)) as end:
        while True:
            records, now = end.read(), time.perf_counter()
            if records > seen:
                seen, moved_at = records, now
                first = first or Sighting(now, records, running.cpu_s())
                if records >= rows:
                    return first, Sighting(now, records, running.cpu_s())
            elif now - moved_at > PATIENCE_S:
                raise running.worker.failure(f"stalled at {seen} of {rows} records")
            running.worker.check_alive()
            # Long runs are polled less often. The end is seen 0.5% late at worst.
            time.sleep(max(SHORTEST_PAUSE_S, (now - first.at_s) / 200 if first else 0))


def measure_throughput(product: Product, connector: Connector, rows: int, figures: Figures) -> None:
    # What earlier runs left unwritten must not slow this one's syncs.
    os.sync()
    launched = time.perf_counter()
    with product.run(connector) as running:
        # Counts only what follows the first sighting: earlier records took an unknown time.
        first, last = _watch(running, rows)
        peak_bytes = sum(process.peak_resident_bytes() for process in running.processes)
        check_complete(running, rows)

    if first.records > rows / 4:
        # The rest may have been waiting in buffers, and timing it alone would flatter.
        print(f"{connector.name}: too short a run; timed with its start-up", file=sys.stderr)
        first = Sighting(launched, 0, running.cpu_at_launch_s)
    records = last.records - first.records
    rate = records / (last.at_s - first.at_s)
    if connector.job is Job.BACKLOG:
        figures.add(Measure.BACKLOG, product.label, rate)
        figures.add(Measure.CPU, product.label, (last.cpu_s - first.cpu_s) * 1e6 / records)
    else:
        figures.add(Measure.SNAPSHOT, product.label, rate)
    figures.add(Measure.PEAK_MEMORY, product.label, peak_bytes / 1e6)
