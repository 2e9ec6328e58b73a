"""Measures how soon a product is ready, and its memory while it streams with nothing to do."""

import os
import time

from .figures import Figures, Measure
from .product import Connector, Job, Product

# Long enough for whatever a product allocates just after it connects.
SETTLE_S = 2


def measure_footprint(product: Product, connector: Connector, figures: Figures) -> None:
    """Takes a new connector, or one that has been through its backlog."""
    os.sync()
    with product.run(connector) as running:
        running.wait_until_streaming()
        time.sleep(SETTLE_S)
        running.worker.check_alive()
        idle_bytes = sum(process.resident_bytes() for process in running.processes)
    ready, idle = (
        (Measure.READY_FULL, Measure.IDLE_MEMORY_FULL)
        if connector.job is Job.BACKLOG
        else (Measure.READY_FRESH, Measure.IDLE_MEMORY_FRESH)
    )
    figures.add(ready, product.label, running.ready_s * 1000)
    figures.add(idle, product.label, idle_bytes / 1e6)
