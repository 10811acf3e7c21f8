"""The one place that decides whether the model is asked again, and how."""

from dataclasses import dataclass, field, replace
from enum import Enum, auto

from proxy.backends import Backend
from proxy.core.errors import BackendError, BusyError, GatewayError, RequestError, Violation, WithheldCall
from proxy.core.turn import Turn
from proxy.pipeline.attempts import Form, FormError, steering
from proxy.pipeline.preparation import Preparation


class Sent(Enum):
    """What the client has got of its answer so far."""

    NOTHING = auto()
    """A role or a keep-alive counts as nothing."""
    SOUND_PARTS = auto()
    """It has reasoning, prose or whole calls, to which another try can add."""
    FAULTY_PART = auto()
    """It has a part of a JSON answer or of a call, which cannot be taken back."""


@dataclass(frozen=True, slots=True)
class Try:
    """One way of asking for an answer, with all that the tries before it have shown."""

    preparation: Preparation
    retries: int
    """The number of violations that may be corrected."""
    violations: tuple[Violation, ...] = ()
    """Those that the model is shown, so that it corrects them."""
    hides_withheld: bool = False
    """Whether the prompt leaves out the tools that may not be called, although that costs its cache."""
    form: Form = field(default_factory=Form)
    failed: frozenset[Backend] = frozenset()

    def corrected(self, turn: Turn) -> Turn:
        """Return the turn with each refused answer, and with what was wrong with it."""
        for violation in self.violations:
            turn = steering.with_correction(turn, violation)
        return turn

    def error_for(self, failure: GatewayError) -> GatewayError:
        """Return what the client is told of this try's failure. It is not to blame if a correction does not fit."""
        if self.violations and isinstance(failure, RequestError):
            return self.violations[-1]
        return failure


def next_try(last: Try, failure: GatewayError, sent: Sent, replica: Backend, has_other: bool) -> Try | None:
    """Return the try that may do better than `last`, or None if the client is to get the error.

    `last` has failed on `replica`, and `has_other` says that there is one on which no try has failed.
    """
    if sent is Sent.FAULTY_PART:
        return None
    if isinstance(failure, FormError):
        return replace(last, form=failure.form)
    if isinstance(failure, WithheldCall):
        return replace(last, hides_withheld=True)
    if isinstance(failure, Violation):
        if len(last.violations) == last.retries:
            return None
        return replace(last, violations=(*last.violations, failure))
    if sent is not Sent.NOTHING:
        return None
    amended = last.preparation.amended(failure)
    if amended:
        return replace(last, preparation=amended)
    if isinstance(failure, BackendError | BusyError) and has_other:
        return replace(last, failed=last.failed | {replica}, form=Form())
    return None
