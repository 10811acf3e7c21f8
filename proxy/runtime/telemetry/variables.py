"""The `OTEL_*` variables, which a cluster may give to every pod, whatever its language's SDK can do with them.

The specification wants case ignored, and a warning for a value that is not understood. Python's SDK raises instead.
"""

import logging
import re
from collections.abc import Collection, MutableMapping
from importlib.metadata import entry_points

log = logging.getLogger(__name__)

OTLP_EXPORTERS = {"http/protobuf": "otlp_proto_http", "grpc": "otlp_proto_grpc"}
"""The exporters by the protocols that they speak."""

_NUMBERS = {r"OTEL_BSP_\w+|OTEL_EXPORTER_\w+_TIMEOUT": r"0*[1-9]\d*(\.\d+)?", r"OTEL_\w+_LIMIT": r"\d+"}
_QUEUE, _BATCH = "OTEL_BSP_MAX_QUEUE_SIZE", "OTEL_BSP_MAX_EXPORT_BATCH_SIZE"
_DEFAULTS = {_QUEUE: "2048", _BATCH: "512"}


def tidy(environment: MutableMapping[str, str]) -> None:
    """Leave only what the SDK takes, and warn of the rest. This must come before the SDK is imported."""
    for name, known in _choices().items():
        words = [word.strip() for word in environment.pop(name, "").lower().split(",") if word.strip()]
        for word in words:
            if word not in (*known, "none"):  # which is also the default compression
                log.warning("%s: %r is ignored, since it is none of %s", name, word, ", ".join(sorted(known)))
        if kept := [word for word in words if word in known]:
            environment[name] = ",".join(kept)
    for name, value in list(environment.items()):
        if _is_a_wrong_number(name, value):
            log.warning("%s: %r is ignored, since it is no number that fits", name, environment.pop(name))
    sizes = (int(float(environment.get(name, usual))) for name, usual in _DEFAULTS.items())
    environment[_BATCH] = str(min(sizes))  # no batch can be larger than the queue


def _choices() -> dict[str, Collection[str]]:
    choices: dict[str, Collection[str]] = {
        "OTEL_TRACES_EXPORTER": {"none", "otlp", *entry_points(group="opentelemetry_traces_exporter").names},
        "OTEL_PROPAGATORS": {"none", *entry_points(group="opentelemetry_propagator").names},
    }
    for prefix in ("OTEL_EXPORTER_OTLP", "OTEL_EXPORTER_OTLP_TRACES"):
        choices |= {f"{prefix}_PROTOCOL": OTLP_EXPORTERS, f"{prefix}_COMPRESSION": ("gzip",)}
    return choices


def _is_a_wrong_number(name: str, value: str) -> bool:
    return any(re.fullmatch(names, name) and not re.fullmatch(form, value.strip()) for names, form in _NUMBERS.items())
