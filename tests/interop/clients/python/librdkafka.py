"""Client options as librdkafka's properties, for confluent-kafka and kcat alike."""

from typing import Any

_PROPERTY_OF_OPTION = {
    "produce": {"acks": "acks", "codec": "compression.type", "transaction": "transactional.id"},
    "consume": {
        "group": "group.id",
        "instance": "group.instance.id",
        "isolation": "isolation.level",
        "session_ms": "session.timeout.ms",
        "assignor": "partition.assignment.strategy",
    },
    "read": {"isolation": "isolation.level"},
    "admin": {},
}
_PROMPT_CONSUMER = {
    "auto.offset.reset": "earliest",
    "auto.commit.interval.ms": 200,
    "heartbeat.interval.ms": 200,
    "topic.metadata.refresh.interval.ms": 500,
}


def properties_for(mode: str, options: dict[str, Any]) -> dict[str, Any]:
    names = {"bootstrap": "bootstrap.servers"} | _PROPERTY_OF_OPTION[mode]
    properties = {names[option]: value for option, value in options.items() if option in names}
    if mode == "produce":
        properties["enable.idempotence"] = str(options.get("acks", "all") == "all").lower()
    if mode in ("consume", "read"):
        properties["fetch.wait.max.ms"] = 50
    if mode == "consume":
        properties |= _PROMPT_CONSUMER
    if security := options.get("security"):
        properties |= {
            "security.protocol": "SASL_SSL",
            "ssl.ca.location": security["ca"],
            "sasl.mechanism": security["mechanism"],
            "sasl.username": security["user"],
            "sasl.password": security["password"],
        }
    return properties
