"""Where a value was given, for the messages that refuse it."""

from dataclasses import dataclass, replace

from proxy.core.errors import SetupError
from proxy.core.yaml_files import is_spelt_null, line_of


@dataclass(frozen=True, slots=True)
class Location:
    """A flag, a variable or a file, and the way to a value within it."""

    source: str
    document: bytes = b""
    """The YAML that `steps` lead through, if it has lines worth naming."""
    steps: tuple[str, ...] = ()
    names: tuple[str, ...] = ()
    """Those of the steps that a message may quote."""

    def __str__(self) -> str:
        line = f"line {line_of(self.steps, self.document)}" if self.document else ""
        return ": ".join(filter(None, (self.source, line, ".".join(self.names))))

    def named(self, name: str) -> "Location":
        """Return the location of a member."""
        return replace(self.at(name), names=(*self.names, name))

    def at(self, step: object) -> "Location":
        """Return the location of a member or an item that is told by its line alone, since its name may be a key."""
        return replace(self, steps=(*self.steps, str(step)))

    @property
    def is_null(self) -> bool:
        """Whether the file spells out `null` here, which is not the same as a value that was forgotten."""
        return bool(self.document) and is_spelt_null(self.steps, self.document)

    def error(self, cause: object) -> SetupError:
        """Return the error that blames the value here."""
        return SetupError(f"{self}: {cause}")
