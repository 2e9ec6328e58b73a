"""Times single-row commits from the INSERT to their arrival at a consumer."""

import os
import statistics
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

from .end_offset import EndOffset
from .figures import Figures, Measure
from .postgres import Database
from .product import Connector, Product, Running
from .service import PATIENCE_S
from .topic import check_complete, consumer_of, ids_of

COMMITS_PER_S = 200
INSERT = "INSERT INTO orders SELECT * FROM made_up_orders(%(id)s::bigint, %(id)s::bigint)"


def _insert(database: Database, ids: range, stop: threading.Event) -> dict[int, float]:
    """Commits one row at each tick, and returns when each INSERT was sent."""
    sent: dict[int, float] = {}
    with database.connect() as connection:
        start = time.perf_counter()
        for tick, row_id in enumerate(ids):
            if stop.wait(start + tick / COMMITS_PER_S - time.perf_counter()):
                break
            sent[row_id] = time.perf_counter()
            connection.execute(INSERT, {"id": row_id}, prepare=True)
    return sent


def _create_topic(running: Running) -> None:
    """Sends row 1 through, so that the consumer finds a topic."""
    running.wait_until_streaming()
    with running.connector.database.connect() as connection:
        connection.execute(INSERT, {"id": 1})
    with closing(EndOffset(running.broker_port, running.connector.topic)) as end:
        running.worker.wait_until("the first record", lambda: end.read() > 0)


def _delays_ms(running: Running, ids: range) -> list[float]:
    arrived: dict[int, float] = {}
    stop = threading.Event()
    topic = running.connector.topic
    with consumer_of(running.broker_port, topic) as consumer, ThreadPoolExecutor(1) as pool:
        writer = pool.submit(_insert, running.connector.database, ids, stop)
        try:
            heard_at = time.perf_counter()
            while ids[-1] not in arrived:
                message, now = consumer.poll(1), time.perf_counter()
                if message is not None:
                    arrived[ids_of([message])[0]] = heard_at = now
                    continue
                running.worker.check_alive()
                if writer.done():
                    writer.result()
                if now - heard_at > PATIENCE_S:
                    raise running.worker.failure(f"stalled at {len(arrived)} of {ids[-1]} records")
        finally:
            stop.set()
    check_complete(running, ids[-1])
    sent = writer.result()
    return [(arrived[row_id] - sent[row_id]) * 1000 for row_id in ids]


def measure_latency(
    product: Product, connector: Connector, warm_up_s: int, timed_s: int, figures: Figures
) -> None:
    os.sync()
    with product.run(connector) as running:
        _create_topic(running)
        delays = _delays_ms(running, range(2, 2 + (warm_up_s + timed_s) * COMMITS_PER_S))
    timed = delays[warm_up_s * COMMITS_PER_S :]
    percentiles = statistics.quantiles(timed, n=100, method="inclusive")
    figures.add(Measure.LATENCY_P50, product.label, percentiles[49])
    figures.add(Measure.LATENCY_P99, product.label, percentiles[98])
