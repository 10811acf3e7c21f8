"""What a request tells its trace. These classes do nothing, and stand in wherever tracing is off."""

from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext

from multidict import CIMultiDict

from proxy.runtime.telemetry.summary import Summary

_SWITCHES = ("OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "OTEL_TRACES_EXPORTER")


class Trace:
    """One request's span, and those within it."""

    id = ""

    def queue(self) -> AbstractContextManager[None]:
        """Return a context for the wait until a backend has room."""
        return nullcontext()

    def attempt(self, backend: str, headers: CIMultiDict[str]) -> AbstractContextManager[CIMultiDict[str]]:
        """Return a context for one answer of a backend, which gives the headers to send in place of `headers`."""
        return nullcontext(headers)

    def end(self, summary: Summary, route: str, provider: str) -> None:
        """End the request's span."""


NO_TRACE = Trace()


class Tracer:
    """What begins the traces."""

    def begin(self, headers: CIMultiDict[str]) -> Trace:
        """Begin a request's span below the one that its headers name, and make them name the new one."""
        return NO_TRACE

    def close(self) -> None:
        """Send what has not been sent. This blocks."""


def is_wanted(environment: Mapping[str, str]) -> bool:
    """Return whether the standard variables ask for traces."""
    is_off = environment.get("OTEL_SDK_DISABLED", "").lower() == "true"
    is_off |= "none" in environment.get("OTEL_TRACES_EXPORTER", "").lower().replace(" ", "").split(",")
    return not is_off and any(map(environment.get, _SWITCHES))
