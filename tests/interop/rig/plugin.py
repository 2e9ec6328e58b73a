"""Pytest's part: the choice of broker, the builds, the fixtures and the failure report."""

import os
import re
import signal
import subprocess
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack
from pathlib import Path

import pytest

from . import INTEROP, PEERS, REPOSITORY
from .broker import Acequia, Broker, Kafka, Setup
from .clients import Clients
from .process import Processes
from .tools import Tools
from .witness import Witness

_BINARY = pytest.StashKey[Path]()
StartBroker = Callable[[Setup], Broker]


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--against", choices=["acequia", "kafka"], default="acequia")


def pytest_configure() -> None:
    # Treated as Ctrl-C, it lets the fixtures end their processes.
    signal.signal(signal.SIGTERM, signal.default_int_handler)


def _acequia_binary() -> Path:
    if given := os.environ.get("ACEQUIA_BIN"):
        return Path(given)
    subprocess.run(["cargo", "build", "--locked", "--release"], cwd=REPOSITORY, check=True)
    return REPOSITORY / os.environ.get("CARGO_TARGET_DIR", "target") / "release/acequia"


def pytest_collection_finish(session: pytest.Session) -> None:
    """Builds what the selected tests need, outside their time limits."""
    if session.config.option.collectonly or not session.items:
        return
    marks = {mark.name for item in session.items for mark in item.iter_markers()}
    try:
        subprocess.run([INTEROP / "build", *marks & {"java", "go", "js"}], check=True)
        if session.config.option.against == "kafka":
            subprocess.run([PEERS, "fetch"], check=True)
        else:
            session.config.stash[_BINARY] = _acequia_binary()
    except subprocess.CalledProcessError as failure:
        pytest.exit(str(failure), returncode=1)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(
    item: pytest.Function,
) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    report = yield
    if report.failed and report.when == "call":
        clients, broker = item.funcargs.get("processes"), item.funcargs.get("broker")
        assert isinstance(clients, Processes)
        assert isinstance(broker, Broker)
        for processes, lines in ((clients, 15), (broker.processes, 30)):
            for process in processes.started[-4:]:
                title = f"{process.name}, in full in {processes.folder}"
                report.sections.append((title, process.report(lines)))
    return report


@pytest.fixture(scope="session")
def start_broker(
    pytestconfig: pytest.Config, tmp_path_factory: pytest.TempPathFactory
) -> Iterator[StartBroker]:
    def start(setup: Setup) -> Broker:
        folder = tmp_path_factory.mktemp("broker")
        binary = pytestconfig.stash.get(_BINARY, None)
        broker = Acequia(binary, folder, setup) if binary else Kafka(folder, setup)
        brokers.callback(broker.processes.kill)
        try:
            broker.start()
        except AssertionError:
            broker.processes.kill()
            print(broker.process.report(30))
            raise
        return broker

    with ExitStack() as brokers:
        yield start


@pytest.fixture(scope="session")
def shared_broker(start_broker: StartBroker) -> Broker:
    prompt_cleaning = ["log.retention.check.interval.ms", "log.cleaner.backoff.ms"]
    return start_broker(Setup(dict.fromkeys(prompt_cleaning, 500)))


@pytest.fixture
def broker(shared_broker: Broker) -> Broker:
    """A test that brings the shared broker down fails alone."""
    if not shared_broker.process.is_alive():
        shared_broker.process.expect_exit()
        shared_broker.start()
    return shared_broker


@pytest.fixture(autouse=True)
def processes(broker: Broker, tmp_path: Path) -> Iterator[Processes]:
    processes = Processes(tmp_path)
    yield processes
    processes.kill()
    if not broker.process.is_alive():
        broker.process.expect_exit()
        pytest.fail(broker.process.ending(), pytrace=False)
    if "panicked at" in (log := broker.process.errors()):
        broker.process.kill()
        pytest.fail(log[log.index("panicked at") :][:2000], pytrace=False)


@pytest.fixture
def name(request: pytest.FixtureRequest) -> str:
    """A name for the test's topic, group and transactional id."""
    return "-".join(re.findall(r"[A-Za-z0-9]+", request.node.name)[1:])


@pytest.fixture
def witness(broker: Broker) -> Witness:
    return Witness(broker.options())


@pytest.fixture
def clients(broker: Broker, processes: Processes) -> Clients:
    return Clients(processes, broker.options())


@pytest.fixture
def tools(broker: Broker, processes: Processes) -> Tools:
    return Tools(processes, broker.address)
