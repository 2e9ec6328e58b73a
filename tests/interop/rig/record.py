"""Records as the tests write and expect them."""

import time
from collections.abc import Iterable
from dataclasses import dataclass, field

# An hour back: well inside the default retention, and never mistaken for the time of arrival.
EPOCH_MS = int(time.time() - 3600) * 1000


@dataclass(frozen=True)
class Record:
    topic: str
    partition: int
    offset: int
    key: str | None
    value: str | None
    timestamp: int
    headers: dict[str, str] = field(default_factory=dict)


def numbered(
    topic: str, offsets: Iterable[int], partitions: int = 1, padding: int = 0
) -> list[Record]:
    """For each partition, the records that are to land at `offsets`, 10 ms apart."""
    return [
        Record(
            topic,
            partition,
            offset,
            key=f"key-{partition}-{offset}",
            value=f"año {partition}/{offset}" + "." * padding,
            timestamp=EPOCH_MS + 10 * offset,
            headers={"number": str(offset), "place": "cañón"},
        )
        for offset in offsets
        for partition in range(partitions)
    ]


def by_partition(records: Iterable[Record]) -> list[Record]:
    """Keeps the order within each partition, which is the only order that Kafka promises."""
    return sorted(records, key=lambda record: (record.topic, record.partition))
