"""Uncompressed record batches of random bytes, and a check that they come back unchanged."""

import os
import struct
import time
from collections.abc import Sequence

import google_crc32c

from .. import BenchError
from . import RECORD_BYTES

MAGIC = 2
NONE = -1
# A batch opens with its base offset and the size of the rest.
PREFIX = struct.Struct(">qi")
HEADER_BYTES = 61


def _varint(number: int) -> bytes:
    rest = (number << 1) ^ (number >> 63)
    encoded = bytearray()
    while rest >= 0x80:
        encoded.append(rest & 0x7F | 0x80)
        rest >>= 7
    return bytes([*encoded, rest])


def _record(offset_delta: int) -> bytes:
    # Attributes, timestamp delta, offset delta, key size and value size; no headers follow.
    fields = b"".join(map(_varint, (0, 0, offset_delta, NONE, RECORD_BYTES)))
    record = fields + os.urandom(RECORD_BYTES) + _varint(0)
    return _varint(len(record)) + record


class Batch:
    def __init__(self, records: int) -> None:
        self.records = records
        self.body = b"".join(map(_record, range(records)))
        now_ms = time.time_ns() // 1_000_000
        # It has no producer id, epoch or sequence, so it can be sent any number of times.
        fields = struct.pack(">hiqqqhii", 0, records - 1, now_ms, now_ms, NONE, NONE, NONE, records)
        checked = fields + self.body
        rest = struct.pack(">ibI", NONE, MAGIC, google_crc32c.value(checked)) + checked
        self.encoded = PREFIX.pack(0, len(rest)) + rest


def check_fetched(fetched: bytes, offset: int, cycle: Sequence[Batch]) -> int:
    """Checks a fetch from `offset` of a log that repeats `cycle`, and returns the next offset."""
    at, first = 0, offset
    while True:
        batch = cycle[offset // cycle[0].records % len(cycle)]
        if at + len(batch.encoded) > len(fetched):
            break
        in_place = PREFIX.unpack_from(fetched, at)[0] == offset
        if not (in_place and fetched.startswith(batch.body, at + HEADER_BYTES)):
            raise BenchError(f"the batch at offset {offset} is not the one that was written")
        at += len(batch.encoded)
        offset += batch.records
    if offset == first:
        raise BenchError(f"a fetch from offset {offset} got {len(fetched)} bytes, not its batch")
    return offset
