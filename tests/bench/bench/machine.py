"""Puts the machine in the same state before each timed run."""

import mmap
import os

TOUCHED_BYTES = 3 << 30


def settle() -> None:
    """Writes out earlier runs' data, and touches the memory that this run's will go to.

    A virtual machine may hand free memory back to its host, and the next to use it pays for
    that. Without this, a run is several times faster just after another has deleted its files.
    """
    os.sync()
    flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | mmap.MAP_POPULATE
    mmap.mmap(-1, TOUCHED_BYTES, flags).close()
