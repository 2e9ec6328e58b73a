"""The command line: finds the programs, sets up a scratch folder, runs each suite and reports."""

import argparse
import json
import os
import signal
import sys
import tempfile
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from . import PEERS, REPOSITORY, BenchError
from .acequia import Acequia
from .broker import plan as broker_plan
from .debezium import Debezium
from .figures import Figures
from .plan import PARTS, Benchmark, Plan
from .postgres import postgres_server
from .product import Product
from .report import as_json, as_markdown, describe_machine
from .service import output_of

ENDING_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
SUITES = {"postgres": PARTS, "broker": tuple(broker_plan.PARTS)}
ALL_PARTS = [part for parts in SUITES.values() for part in parts]

Setup = dict[str, str]
# Runs in the scratch folder that it is given.
Suite = Callable[[Path], tuple[Setup, Figures]]


def _parts(text: str) -> frozenset[str]:
    parts = frozenset(part.strip().lower() for part in text.split(","))
    if unknown := parts.difference(ALL_PARTS):
        raise argparse.ArgumentTypeError(f"no part {min(unknown)!r}; use {','.join(ALL_PARTS)}")
    # The footprint includes the peak under a backlog, and a start on the data that it leaves.
    return parts | {"backlog"} if "footprint" in parts else parts


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="tests/bench/run",
        description="Measures Acequia beside Debezium, Postgres's own readers and Kafka.",
        epilog="ACEQUIA_BIN names a binary to use instead of building one, PG_BIN the folder of"
        " Postgres's programs, and TMPDIR where data goes (default: /var/tmp).",
    )
    add = parser.add_argument
    add("--suite", type=str.lower, choices=SUITES, help="run one suite (default: both)")
    add("--quick", action="store_true", help="small sizes and one run each")
    listed = "; ".join(f"{suite}: {', '.join(parts)}" for suite, parts in SUITES.items())
    add("--only", type=_parts, metavar="PART,...", help=f"run these parts ({listed})")
    add("--no-peers", action="store_true", help="leave out Kafka, Connect and Debezium")
    add("--rows", type=int, metavar="N", help="rows to load into Postgres (default: 1,000,000)")
    add("--json", type=Path, metavar="FILE", help="also write every run's figures to FILE")
    arguments = parser.parse_args()
    offered = frozenset(SUITES.get(arguments.suite, ALL_PARTS))
    arguments.only = arguments.only or offered
    if foreign := arguments.only - offered:
        parser.error(f"--only: {min(foreign)} is not in the {arguments.suite} suite; drop --suite")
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


def _postgres_suite(
    arguments: argparse.Namespace, binary: Path, folder: Path, programs: Path
) -> tuple[Setup, Figures]:
    if arguments.quick:
        plan = Plan(arguments.only, arguments.rows or 20_000, runs=1, warm_up_s=1, latency_s=3)
    else:
        plan = Plan(arguments.only, arguments.rows or 1_000_000, runs=2, warm_up_s=5, latency_s=15)
    # Postgres may run as another user, who has to reach a folder inside.
    folder.chmod(0o711)
    with ExitStack() as stack:
        server = stack.enter_context(postgres_server(programs, folder / "postgres"))
        setup = {
            "Postgres": server.value("SHOW server_version"),
            "Workload": f"orders, {plan.rows:,} rows; runs of each contender: {plan.runs}",
        }
        products: list[Product] = [Acequia(binary, folder / "acequia")]
        if not arguments.no_peers:
            products.append(Debezium(folder / "debezium", stack))
        return setup, Benchmark(plan, server, folder).run(products)


def _broker_suite(
    arguments: argparse.Namespace, binary: Path, folder: Path
) -> tuple[Setup, Figures]:
    sizes = broker_plan.QUICK if arguments.quick else broker_plan.FULL
    figures = broker_plan.run(binary, folder, arguments.only, sizes, not arguments.no_peers)
    return {"Broker workload": str(sizes)}, figures


def _chosen_suites(arguments: argparse.Namespace) -> list[Suite]:
    binary = _acequia_binary()
    suites: list[Suite] = []
    if arguments.only.intersection(SUITES["postgres"]):
        programs = Path(os.environ.get("PG_BIN") or output_of([REPOSITORY / "tests/postgres-bin"]))
        suites.append(partial(_postgres_suite, arguments, binary, programs=programs.resolve()))
    if arguments.only.intersection(SUITES["broker"]):
        suites.append(partial(_broker_suite, arguments, binary))
    return suites


def _run(arguments: argparse.Namespace) -> None:
    suites = _chosen_suites(arguments)
    _isolate_environment()
    # /tmp is often held in memory, where a sync costs nothing.
    parent = Path(os.environ.get("TMPDIR", "/var/tmp")).resolve()
    shared = {"Machine": describe_machine(parent)}
    if not arguments.no_peers:
        # This also downloads the jars, which must not count as start-up.
        shared["Peers"] = output_of([PEERS, "versions"])

    all_setup, all_figures = dict(shared), Figures()
    for suite in suites:
        with tempfile.TemporaryDirectory(prefix="acequia-bench-", dir=parent) as folder:
            setup, figures = suite(Path(folder))
        # Each suite reports as it ends, so that a failure in the next one costs it nothing.
        print(as_markdown(shared | setup, figures), end="\n\n", flush=True)
        all_setup |= setup
        all_figures.runs |= figures.runs
        if arguments.json:
            arguments.json.write_text(as_json(all_setup, all_figures))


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
