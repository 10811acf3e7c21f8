"""What an operator has set to no effect. It is no error, since one file or one image may serve several set-ups."""

from collections.abc import Iterable, Iterator
from difflib import get_close_matches

from proxy.runtime.settings.definitions import OF_ENGINE, Settings
from proxy.runtime.settings.loading import variable_of

_VARIABLES = [*map(variable_of, Settings.__struct_fields__), "TRUESTREAM_CONFIG", "TRUESTREAM_KEY"]
_CLOSE = 0.93  # one slip in a name; Kubernetes sets variables such as TRUESTREAM_SERVICE_HOST


def warnings_about(settings: Settings, variables: Iterable[str]) -> Iterator[str]:
    """Yield a sentence about each setting that nothing reads, and each variable that is nearly a setting's."""
    usual = Settings()
    unread = [name for name in OF_ENGINE if getattr(settings, name) != getattr(usual, name)]
    if unread and not settings.starts_engine:
        yield f"these settings have no effect, since the gateway starts no engine: {', '.join(unread)}"
    for variable in variables:
        if variable.startswith("TRUESTREAM_") and variable not in _VARIABLES:
            for close in get_close_matches(variable, _VARIABLES, n=1, cutoff=_CLOSE):
                yield f"{variable} is not a setting. Did you mean {close}?"
