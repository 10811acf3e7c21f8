"""What becomes of a complete value that does not fit its schema. See docs/limits.md.

A value that fits in another spelling is respelt. One that is the model's to choose is asked for again, within its
limits. One that the conversation states is never replaced.
"""

import asyncio
from dataclasses import replace
from typing import NoReturn

from proxy.core.errors import RefusedCall, UnfitValueError, Violation
from proxy.core.events import Event, Repaired
from proxy.core.repairs import Repair
from proxy.core.turn import Call
from proxy.pipeline.drafts import JsonDraft
from proxy.pipeline.gaps import GapFiller
from proxy.pipeline.questions import Questioner
from proxy.pipeline.schemas import jobs
from proxy.pipeline.seat import Seat
from proxy.runtime.telemetry import metrics
from proxy.schema.findings import Fault, Review
from proxy.schema.values.paths import with_values
from proxy.schema.values.statements import Statements

_OF_LENGTH = ("minLength", "maxLength")


class Settler:
    """The settling of one try's values. `may_guide` says that a grammar can hold the model to their limits."""

    def __init__(
        self,
        said: Statements,
        questioner: Questioner,
        gaps: GapFiller,
        may_guide: bool,
        forces_limits: bool,
        seat: Seat,
    ) -> None:
        self.gaps = gaps
        self._said = said
        self._questioner = questioner
        self._may_guide = may_guide
        self._seat = seat
        self._forces_limits = forces_limits

    async def is_sound(self, draft: JsonDraft) -> bool:
        """Tell whether a complete value is settled without a question."""
        draft.review = await self._review(draft, draft.text)
        return not draft.review.faults

    async def settle(self, draft: JsonDraft) -> list[Event]:
        """Return the last events of a complete value. Raises GatewayError if it is binding and does not fit."""
        review = draft.review or await self._review(draft, draft.text)
        if review.faults:
            with self._seat.own_work():
                review = await asyncio.to_thread(self._traced, review)
            review = await self._guided(draft, review)
        if not review.faults:
            metrics.validations["valid"].inc()
        elif draft.is_binding:
            metrics.validations["rejected"].inc()
            _refuse(draft, review)
        else:
            metrics.validations["tolerated"].inc()
        if draft.tool is None:
            review = await self._filled(draft, review)
        else:
            self._questioner.note_call(draft.tool, review.text)
        return [*map(Repaired, sorted(review.repairs)), *draft.rest_as(review.text)]

    async def _review(self, draft: JsonDraft, text: str) -> Review:
        if not text:
            return Review(text, [Fault((), f"it holds no JSON {' or '.join(sorted(draft.schema.types))}")])
        with self._seat.own_work():
            review = await jobs.reviewed(text, draft.schema)
        if draft.can_become(review.text):
            return review
        return Review(draft.text, [Fault((), "a value that has been sent would have to be spelt otherwise")])

    def _traced(self, review: Review) -> Review:
        """Return the review in which each fault says whether its value may not be replaced by another."""

        def is_stated(fault: Fault) -> bool:
            if self._forces_limits or not fault.is_of_value:
                return False
            return fault.is_stated or bool(fault.spellings) or self._said.has(fault.value, fault.keyword in _OF_LENGTH)

        return replace(review, faults=[replace(fault, is_stated=is_stated(fault)) for fault in review.faults])

    def _to_choose(self, draft: JsonDraft, review: Review) -> list[Fault]:
        """Return the faults for which the model is to choose a value or a spelling.

        Without a guarantee, that is only a label, since the tool itself can refuse any other value. With one, it is
        worth a request only if it leaves no fault.
        """
        if not self._may_guide:
            return []
        own = [fault for fault in review.faults if fault.is_of_value and not fault.is_stated]
        misspelt = [fault for fault in review.faults if fault.spellings and fault.is_stated]
        if not draft.is_binding:
            return misspelt + [fault for fault in own if fault.is_label]
        is_all = len(own) + len(misspelt) == len(review.faults)
        return misspelt + own if is_all and not self._forces_limits else []

    async def _guided(self, draft: JsonDraft, review: Review) -> Review:
        """Return the review after the model has chosen again, or `review` itself if that has not helped."""
        faults = self._to_choose(draft, review)
        if not faults:
            return review
        values = await self._questioner.choose(draft, review.text, {fault.path: fault.spellings for fault in faults})

        def is_bent(fault: Fault) -> bool:
            return not fault.spellings and self._said.is_bent_into(values.get(fault.path))

        bent = await asyncio.to_thread(lambda: list(filter(is_bent, faults)))
        if bent:
            return replace(review, faults=[replace(fault, is_stated=True) for fault in bent])
        after = await self._review(draft, with_values(review.text, values)) if values else review
        if len(after.faults) > len(review.faults) - len(faults):
            return review
        repairs = {Repair.RESPELT_VALUE if fault.spellings else Repair.GUIDED_VALUE for fault in faults}
        return replace(after, repairs=review.repairs | after.repairs | repairs)

    async def _filled(self, draft: JsonDraft, review: Review) -> Review:
        """Return the review of a valid answer, with each empty value that the question states filled in."""
        text = await self.gaps.filled(draft, review.text)
        after = await self._review(draft, text) if text else None
        if not after or after.faults:
            return review
        return replace(after, repairs=review.repairs | after.repairs | {Repair.FALSE_NULL})


def _refuse(draft: JsonDraft, review: Review) -> NoReturn:
    """Raise the error for the gravest fault. Only a `Violation` is tried again."""
    fault = max(review.faults, key=lambda each: (each.is_stated, not each.is_of_value))
    if draft.tool is None:
        message, code = f"the answer breaks the schema at {fault}", "invalid_answer"
    else:
        message, code = f"the arguments for {draft.tool} break their schema at {fault}", "invalid_arguments"
    if fault.is_stated:
        raise UnfitValueError(f"{message}. No other value was put in the place of a stated one", code=code)
    if draft.tool is None:
        raise Violation(message, code)
    raise RefusedCall(message, code, Call("rejected0", draft.tool, review.text))
