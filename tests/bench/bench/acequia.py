"""Acequia with default settings: one process and one data directory for each connector."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from .figures import ACEQUIA
from .product import Connector, Running
from .service import HOST, Service, free_port, is_healthy, port_is_open

CONFIG = """\
name: {name}
source:
  postgres:
    url: {url}
    tables: [public.orders]
"""


class Acequia:
    label = ACEQUIA

    def __init__(self, binary: Path, folder: Path) -> None:
        self._binary = binary
        self._folder = folder

    def hold_position(self, connector: Connector) -> None:
        with self.run(connector) as running:
            running.wait_until_streaming()

    @contextmanager
    def run(self, connector: Connector) -> Iterator[Running]:
        folder = self._folder / connector.name
        folder.mkdir(parents=True, exist_ok=True)
        config = CONFIG.format(name=connector.name, url=connector.database.url)
        (folder / "shop.yaml").write_text(config)
        api, broker = free_port(), free_port()
        command = [str(self._binary), "run", "shop.yaml", "--data-dir", "data"]
        for flag, port in ("--api", api), ("--broker", broker), ("--webhooks", free_port()):
            command += [flag, f"{HOST}:{port}"]

        launched = time.perf_counter()
        with Service("acequia", command, folder) as process:
            process.wait_until("/health", lambda: is_healthy(api), every_s=0.001)
            ready_s = time.perf_counter() - launched
            process.wait_until("its Kafka port", lambda: port_is_open(broker), every_s=0.001)
            slot = f"acequia_{connector.name}"
            try:
                yield Running(connector, slot, broker, process, (process,), ready_s)
            except ConnectionError as error:
                # A crash shows first as a lost connection, and its cause is in the log.
                raise process.failure(str(error)) from error
            process.terminate()
