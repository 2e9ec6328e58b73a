"""Runs Acequia and its peers on one workload, one after another, and compares them."""

from pathlib import Path

REPOSITORY = Path(__file__).resolve().parents[3]
PEERS = REPOSITORY / "tests/peers/run"


class BenchError(Exception):
    """A run that gives no trustworthy figure: something died, stalled or lost a record."""
