"""Readers that discard what Postgres sends: they show how fast the server itself can go."""

import os
import re
import socket
import time
from pathlib import Path

from . import BenchError
from .postgres import PUBLICATION, Database, Load
from .service import PATIENCE_S, Service, output_of

PAUSE_S = 0.02
READ_BYTES = 32 << 20
# Only a commit and keepalives follow the last row, so it stays this close to the end.
TAIL_BYTES = 16 << 10


def recvlogical_rate(database: Database, slot: str, load: Load, folder: Path) -> float:
    command = [
        str(database.programs / "pg_recvlogical"),
        f"--dbname={database.url}",
        f"--slot={slot}",
        f"--endpos={load.last_change_lsn}",
        f"--file={os.devnull}",
        "--option=proto_version=1",
        f"--option=publication_names={PUBLICATION}",
        "--start",
        "--no-loop",
        "--verbose",
    ]
    with Service(slot, command, folder) as reader:
        reader.wait_until("the stream", lambda: "streaming initiated" in reader.output(), 0.001)
        started = time.perf_counter()
        reader.wait_for_success(PATIENCE_S + load.rows / 1000)
        return load.rows / (time.perf_counter() - started)


def paced_reader_rate(database: Database, slot: str, load: Load) -> float:
    """Lets the socket fill between reads, so that the server's many small sends coalesce.

    Nothing is parsed, so Python is no limit: the last row's `ref` marks the end.
    """
    start = (
        f"START_REPLICATION SLOT {slot} LOGICAL 0/0"
        f" (proto_version '1', publication_names '{PUBLICATION}')"
    )
    buffer, tail = memoryview(bytearray(READ_BYTES)), b""
    with (
        database.connect(replication="database", options="-c wal_sender_timeout=0") as connection,
        socket.socket(fileno=os.dup(connection.fileno())) as stream,
    ):
        stream.settimeout(PATIENCE_S)
        connection.pgconn.send_query(start.encode())
        if stream.recv(1) != b"W":
            raise BenchError(f"Postgres refused to stream {slot}: {stream.recv(1000)!r}")
        started = time.perf_counter()
        while load.last_ref.encode() not in tail:
            time.sleep(PAUSE_S)
            if not (size := stream.recv_into(buffer)):
                raise BenchError(f"Postgres closed {slot} before the last row")
            tail = (tail + buffer[:size][-TAIL_BYTES:])[-TAIL_BYTES:]
        elapsed_s = time.perf_counter() - started
        # The library has not followed the stream, so it must not try to end it in good order.
        connection.close()
    return load.rows / elapsed_s


def copy_rate(database: Database, load: Load) -> float:
    """Uses psql's own timer, which leaves out its start-up."""
    copy = ["-c", r"\timing on", "-c", rf"\copy orders to '{os.devnull}'"]
    output = output_of([database.programs / "psql", "--no-psqlrc", *copy, database.url])
    if not (found := re.search(rf"COPY {load.rows}\nTime: ([\d.]+) ms", output)):
        raise BenchError(f"psql did not copy {load.rows} rows: {output}")
    return load.rows / float(found[1]) * 1000
