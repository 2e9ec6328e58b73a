"""The command line: finds the programs, sets up a scratch folder, runs the plan and reports."""

import argparse
import json
import os
import signal
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

from . import REPOSITORY, BenchError
from .acequia import Acequia
from .debezium import PEERS, Debezium
from .plan import PARTS, Benchmark, Plan
from .postgres import postgres_server
from .product import Product
from .report import as_json, as_markdown, describe_machine
from .service import output_of

ENDING_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def _parts(text: str) -> frozenset[str]:
    parts = frozenset(part.strip().lower() for part in text.split(","))
    if unknown := parts.difference(PARTS):
        raise argparse.ArgumentTypeError(f"no part {min(unknown)!r}; use {','.join(PARTS)}")
    # The footprint includes the peak under a backlog, and a start on the data that it leaves.
    return parts | {"backlog"} if "footprint" in parts else parts


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="tests/bench/run",
        description="Measures Acequia beside Debezium and Postgres's own readers.",
        epilog="ACEQUIA_BIN names a binary to use instead of building one, PG_BIN the folder of"
        " Postgres's programs, and TMPDIR where data goes (default: /var/tmp).",
    )
    add = parser.add_argument
    add("--quick", action="store_true", help="20,000 rows, a short latency test, one run each")
    add("--only", type=_parts, default=frozenset(PARTS), metavar=",".join(PARTS))
    add("--no-peers", action="store_true", help="leave out Kafka, Connect and Debezium")
    add("--rows", type=int, metavar="N", help="rows to load (default: 1,000,000)")
    add("--json", type=Path, metavar="FILE", help="also write every run's figures to FILE")
    arguments = parser.parse_args()
    if arguments.rows is not None and arguments.rows < 10_000:
        parser.error("--rows must be at least 10000: fewer pass too quickly to be timed")
    if arguments.json and not arguments.json.parent.is_dir():
        parser.error(f"--json: there is no folder {arguments.json.parent}")
    return arguments


def _acequia_binary() -> Path:
    if named := os.environ.get("ACEQUIA_BIN"):
        if not (os.path.isfile(named) and os.access(named, os.X_OK)):
            raise BenchError(f"ACEQUIA_BIN: {named} is not a program; unset it to build one")
        return Path(named).resolve()
    output_of(["cargo", "build", "--release"], cwd=REPOSITORY)
    metadata = output_of(["cargo", "metadata", "--no-deps", "--format-version=1"], cwd=REPOSITORY)
    return Path(json.loads(metadata)["target_directory"]) / "release/acequia"


def _isolate_environment() -> None:
    """Keeps the caller's settings from Acequia and Postgres, whose messages we also read."""
    for name in list(os.environ):
        if name.startswith(("ACEQUIA_", "PG")):
            del os.environ[name]
    os.environ["LC_ALL"] = "C"


def _unwind(number: int, _: object) -> None:
    # A second Ctrl-C must not cut the clean-up short.
    for ending in ENDING_SIGNALS:
        signal.signal(ending, signal.SIG_IGN)
    sys.exit(128 + number)


def _run(arguments: argparse.Namespace) -> None:
    if arguments.quick:
        plan = Plan(arguments.only, arguments.rows or 20_000, runs=1, warm_up_s=1, latency_s=3)
    else:
        plan = Plan(arguments.only, arguments.rows or 1_000_000, runs=2, warm_up_s=5, latency_s=15)
    binary = _acequia_binary()
    programs = Path(os.environ.get("PG_BIN") or output_of([REPOSITORY / "tests/postgres-bin"]))
    _isolate_environment()

    with ExitStack() as stack:
        # /tmp is often held in memory, where a sync costs nothing.
        parent = os.environ.get("TMPDIR", "/var/tmp")
        scratch = tempfile.TemporaryDirectory(prefix="acequia-bench-", dir=parent)
        folder = Path(stack.enter_context(scratch)).resolve()
        # Postgres may run as another user, who has to reach a folder inside.
        folder.chmod(0o711)
        server = stack.enter_context(postgres_server(programs.resolve(), folder / "postgres"))
        setup = {
            "Machine": describe_machine(folder),
            "Postgres": server.value("SHOW server_version"),
            "Workload": f"orders, {plan.rows:,} rows; runs of each contender: {plan.runs}",
        }
        products: list[Product] = [Acequia(binary, folder / "acequia")]
        if not arguments.no_peers:
            # This also downloads the jars, which must not count as start-up.
            setup["Peers"] = output_of([PEERS, "versions"])
            products.append(Debezium(folder / "debezium", stack))
        figures = Benchmark(plan, server, folder).run(products)

    print(as_markdown(setup, figures))
    if arguments.json:
        arguments.json.write_text(as_json(setup, figures))


def main() -> None:
    arguments = _arguments()
    for ending in ENDING_SIGNALS:
        signal.signal(ending, _unwind)
    try:
        _run(arguments)
    except (BenchError, OSError) as error:
        sys.exit(f"bench: {error}")


if __name__ == "__main__":
    main()
