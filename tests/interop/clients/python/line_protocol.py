"""The client's side of the line protocol in the suite's README."""

import json
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import Any

Json = dict[str, Any]


def emit(event: str, data: object) -> None:
    print(json.dumps({"event": event, "data": data}), flush=True)


def emit_partitions(event: str, partitions: Iterable[Any]) -> None:
    emit(event, [(each.topic, each.partition) for each in partitions])


def emit_record(key: Any, value: Any, headers: Any, **position: object) -> None:
    texts = {name: text.decode() for name, text in headers or []}
    emit("record", {"key": key.decode(), "value": value.decode(), "headers": texts, **position})


def encoded(record: Json) -> Json:
    """The arguments that both libraries take for a record, but for its timestamp."""
    return {
        "topic": record["topic"],
        "partition": record["partition"],
        "key": record["key"].encode(),
        "value": record["value"].encode(),
        "headers": [(name, text.encode()) for name, text in record["headers"].items()],
    }


def commands() -> Iterator[Json]:
    return map(json.loads, sys.stdin)


def serve(*modes: Callable[[Json], None]) -> None:
    {mode.__name__: mode for mode in modes}[sys.argv[1]](json.loads(sys.argv[2]))
