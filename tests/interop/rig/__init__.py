"""What the tests stand on: a broker of either kind, and clients as child processes."""

from pathlib import Path

import pytest

pytest.register_assert_rewrite("rig.clients", "rig.process")

INTEROP = Path(__file__).resolve().parents[1]
REPOSITORY = INTEROP.parents[1]
BUILT = REPOSITORY / "target/interop"
PEERS = REPOSITORY / "tests/peers/run"
HOST = "127.0.0.1"
