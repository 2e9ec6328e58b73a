"""The order of the runs. The rows are loaded once, and contenders take turns."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from .acequia import Acequia
from .baselines import copy_rate, paced_reader_rate, recvlogical_rate
from .figures import COPY, PACED_READER, RECVLOGICAL, Figures, Measure
from .footprint import measure_footprint
from .latency import measure_latency
from .postgres import Database
from .product import Connector, Job, Product
from .throughput import measure_throughput

PARTS = ("backlog", "snapshot", "latency", "footprint")


@dataclass(frozen=True)
class Plan:
    parts: frozenset[str]
    rows: int
    runs: int
    warm_up_s: int
    latency_s: int

    def names(self, part: str) -> list[str]:
        """A name for each run of a part: none if the part is left out."""
        return [f"{part}{run + 1}" for run in range(self.runs) if part in self.parts]


class Benchmark:
    def __init__(self, plan: Plan, server: Database, folder: Path) -> None:
        self._plan = plan
        self._folder = folder
        self._shop = server.create_sibling("shop")
        self._backlogs = [Connector(n, Job.BACKLOG, self._shop) for n in plan.names("backlog")]
        self._figures = Figures()

    def run(self, products: Sequence[Product]) -> Figures:
        """Debezium must come last, because its JVMs stay up once they have started."""
        if self._plan.parts & {"backlog", "snapshot"}:
            self._load_and_run_baselines(products)
        for product in products:
            self._run_product(product)
        return self._figures

    def _load_and_run_baselines(self, products: Sequence[Product]) -> None:
        shop, add = self._shop, self._figures.add
        for connector in self._backlogs:
            for product in products:
                product.hold_position(connector)
            shop.create_slot(f"recvlogical_{connector.name}")
            shop.create_slot(f"paced_{connector.name}")
        print(f"Loading {self._plan.rows:,} rows", file=sys.stderr)
        load = shop.load(self._plan.rows)
        for name in self._plan.names("backlog"):
            rate = recvlogical_rate(shop, f"recvlogical_{name}", load, self._folder)
            add(Measure.BACKLOG, RECVLOGICAL, rate)
            add(Measure.BACKLOG, PACED_READER, paced_reader_rate(shop, f"paced_{name}", load))
        for _ in self._plan.names("snapshot"):
            add(Measure.SNAPSHOT, COPY, copy_rate(shop, load))

    def _run_product(self, product: Product) -> None:
        plan, figures = self._plan, self._figures
        # Idle memory comes first, while a JVM is fresh, and latency last, when it is warm.
        for name in plan.names("footprint"):
            measure_footprint(product, self._on_empty_table(product, name), figures)
        for connector in self._backlogs:
            measure_throughput(product, connector, plan.rows, figures)
            # Only Acequia starts anew for each connector.
            if "footprint" in plan.parts and isinstance(product, Acequia):
                measure_footprint(product, connector, figures)
        for name in plan.names("snapshot"):
            connector = Connector(name, Job.SNAPSHOT, self._shop)
            measure_throughput(product, connector, plan.rows, figures)
        for name in plan.names("latency"):
            connector = self._on_empty_table(product, name)
            measure_latency(product, connector, plan.warm_up_s, plan.latency_s, figures)

    def _on_empty_table(self, product: Product, name: str) -> Connector:
        """Rows written to a database of its own reach no other connector."""
        database = self._shop.create_sibling(f"{product.label.lower()}_{name}")
        return Connector(name, Job.LIVE, database)
