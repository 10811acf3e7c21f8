"""One call that a backend reports, while its fragments arrive."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from proxy.backends.chat.arguments import ObjectScanner, fingerprint, value_of
from proxy.backends.chat.delta import Fragment


@dataclass(eq=False)
class ReportedCall:
    """One call that a backend reports, with the parts of its arguments that have arrived."""

    index: int | None
    id: str
    name: str
    parts: list[str] = field(default_factory=list)
    announced: bool = False
    """Whether its name came in a fragment of its own."""
    size: int = 0
    """The bytes of its arguments, counted while it may still go live."""
    sent: bool = False
    _was_checked: int = 0  # how many parts there were when `_value` was decoded
    _value: dict[str, Any] | None = None

    @property
    def text(self) -> str:
        return "".join(self.parts)

    @property
    def value(self) -> dict[str, Any] | None:
        """The arguments, or None unless they are a JSON object. Having none counts as the empty object."""
        if self._was_checked < len(self.parts):
            self._was_checked, self._value = len(self.parts), value_of(self.text)
        return self._value if self.parts else {}

    @property
    def is_complete(self) -> bool:
        """Whether arguments have arrived, and are a whole JSON object."""
        return bool(self.parts) and self.value is not None

    @cached_property
    def fingerprint(self) -> str:
        """The text that equal arguments share. It is cached, so it is only for a call that has all its fragments."""
        return fingerprint(self.value)

    @cached_property
    def objects(self) -> ObjectScanner:
        """The reading of its arguments, which most calls never need."""
        return ObjectScanner()

    def goes_on_with(self, named: Fragment) -> bool:
        """Return whether a fragment that names a tool continues this call, and does not begin another.

        Some servers repeat the name in each fragment, even with a new id. Others give all calls one index.
        """
        if named.name != self.name:
            return False
        if not (self.parts or named.arguments):
            return "" in (self.id, named.id) or self.id == named.id
        if named.arguments and not named.arguments.lstrip().startswith("{"):
            return True
        if len(self.parts) == 1 and self.is_complete:
            return False
        self.objects.catch_up(self.parts)
        return self.objects.is_malformed or self.objects.ended < len(self.objects.pieces)
