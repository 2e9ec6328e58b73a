"""A private Postgres server, and databases in it that hold the `orders` table."""

import os
import pwd
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psycopg
from psycopg import pq, sql

from .service import HOST, Service, free_port, output_of

PUBLICATION = "peers"
SCHEMA = Path(__file__).with_name("orders.sql")
SETTINGS = {
    "listen_addresses": HOST,
    "unix_socket_directories": "",
    "wal_level": "logical",
    "shared_buffers": "1GB",
    # Each run has slots of its own, and none is dropped.
    "max_replication_slots": "100",
    "max_wal_senders": "40",
    # No background work may fall into one contender's turn.
    "autovacuum": "off",
    "checkpoint_timeout": "1d",
    "max_wal_size": "64GB",
}


@dataclass(frozen=True)
class Load:
    """How a reader recognises the end of the loaded rows."""

    rows: int
    last_change_lsn: str
    last_ref: str


@dataclass(frozen=True)
class Database:
    programs: Path
    port: int
    name: str

    @property
    def url(self) -> str:
        return f"postgres://postgres@{HOST}:{self.port}/{self.name}"

    def connect(self, **options: Any) -> psycopg.Connection[Any]:
        return psycopg.connect(self.url, autocommit=True, **options)

    def value(self, query: str, *parameters: object) -> Any:
        """The first column of the first row, or None without a row."""
        with self.connect() as connection:
            row = connection.execute(query, parameters).fetchone()
        return row[0] if row else None

    def create_sibling(self, name: str) -> "Database":
        """Creates another database on this server, with an empty `orders` table."""
        with self.connect() as connection:
            connection.execute(sql.SQL("CREATE DATABASE {}").format(sql.Identifier(name)))
        sibling = Database(self.programs, self.port, name)
        with sibling.connect() as connection:
            connection.execute(SCHEMA.read_text())
        return sibling

    def create_slot(self, slot: str) -> None:
        self.value("SELECT pg_create_logical_replication_slot(%s, 'pgoutput')", slot)

    def sender_state(self, slot: str) -> str | None:
        """`streaming` once the slot's reader has caught up; None if it has no reader."""
        state: str | None = self.value(
            "SELECT state FROM pg_replication_slots JOIN pg_stat_replication ON pid = active_pid"
            " WHERE slot_name = %s",
            slot,
        )
        return state

    def load(self, rows: int) -> Load:
        with self.connect(options="-c synchronous_commit=off") as connection:
            [(lsn,)] = connection.execute("CALL fill_orders(%s)", [rows]).fetchall()
            # The first checkpoint flushes the commits, without which VACUUM cannot mark pages
            # as all-visible. After the second, no reader sets hint bits or writes a page.
            connection.execute("CHECKPOINT")
            connection.execute("VACUUM (FREEZE, ANALYZE) orders")
            connection.execute("CHECKPOINT")
        return Load(rows, lsn, self.value("SELECT ref::text FROM orders WHERE id = %s", rows))


@contextmanager
def postgres_server(programs: Path, folder: Path) -> Iterator[Database]:
    folder.mkdir()
    account: dict[str, Any] = {}
    if os.geteuid() == 0:
        # Postgres refuses to run as root.
        owner = pwd.getpwnam("postgres")
        os.chown(folder, owner.pw_uid, owner.pw_gid)
        account = {"user": owner.pw_uid, "group": owner.pw_gid, "extra_groups": []}
    initdb = ["--username=postgres", "--auth=trust", "--encoding=UTF8", "--locale=C", "--no-sync"]
    output_of([programs / "initdb", *initdb, "data"], cwd=folder, **account)

    database = Database(programs, free_port(), "postgres")
    settings = [f"--{key}={value}" for key, value in SETTINGS.items()]
    command = [str(programs / "postgres"), "-D", "data", "-p", str(database.port), *settings]
    # On SIGQUIT the server ends its own children and frees its shared memory.
    with Service("postgres", command, folder, signal.SIGQUIT, **account) as server:
        url = database.url.encode()
        server.wait_until("a connection", lambda: pq.PGconn.ping(url) == pq.Ping.OK)
        yield database
