"""What becomes of a complete value that does not fit its schema, or that has gaps. See docs/limits.md.

A value that fits in another spelling is respelt. One that is the model's to choose is asked for again, within its
limits. One that the conversation states is never replaced.
"""

import logging
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, NoReturn

from proxy.attempts import steering
from proxy.backends import Model
from proxy.core.errors import GatewayError, RefusedCall, RequestError, UnfitValueError, Violation
from proxy.core.events import Event, Repair, Repaired
from proxy.core.turn import Call, Turn
from proxy.offload import pacing
from proxy.pipeline.context import RequestContext
from proxy.pipeline.drafts import JsonDraft
from proxy.pipeline.gaps import GapFiller
from proxy.pipeline.preparation import Preparation
from proxy.pipeline.questions import Question
from proxy.schema import jobs
from proxy.schema.findings import Fault, Review
from proxy.shapes.places import Gap
from proxy.telemetry import metrics
from proxy.values.paths import MISSING, JsonPath, decoded_exactly, value_at, with_values
from proxy.values.statements import Statements

log = logging.getLogger(__name__)

_OF_LENGTH = ("minLength", "maxLength")
_LISTING = ("enum", "const")
_SURE_OF_NULLS = 1.5e9  # parameters; docs/figures.md has the trial


class Settler:
    """The settling of one try's values. `ask` returns the model's JSON for a question."""

    def __init__(
        self,
        preparation: Preparation,
        turn: Turn,
        model: Model,
        context: RequestContext,
        ask: Callable[[Question], Awaitable[str]],
    ) -> None:
        self.has_reasoned = False
        self._preparation = preparation
        self._context = context
        self._ask = ask
        settings, may_steer = context.settings, steering.may_steer(turn)
        self._may_guide = may_steer and settings.grammar
        self._doubts_nulls = may_steer and settings.schema_in_prompt and model.memory.parameters < _SURE_OF_NULLS
        self._calls: list[Call] = []
        self._latest: tuple[JsonDraft, Review] | None = None

    @cached_property
    def _said(self) -> Statements:
        return Statements(self._preparation.said())

    @cached_property
    def _gaps(self) -> GapFiller:
        return GapFiller(self._said)

    def may_fill(self, gap: Gap | None) -> bool:
        """Tell whether an empty place is worth a question. A model that has reasoned has left it empty on purpose."""
        return gap is not None and self._doubts_nulls and not self.has_reasoned and self._gaps.may_fill(gap)

    async def is_sound(self, draft: JsonDraft) -> bool:
        """Tell whether a complete value is settled without a question."""
        self._latest = draft, await self._review(draft, draft.text)
        return not self._latest[1].faults

    async def settle(self, draft: JsonDraft, is_binding: bool) -> list[Event]:
        """Return the last events of a complete value. Raises GatewayError if it `is_binding` and does not fit."""
        review = self._latest[1] if self._latest and self._latest[0] is draft else await self._review(draft, draft.text)
        repairs = [Repair.RESPELT_VALUE] if review.is_respelt else []
        if review.faults:
            review = await self._guided(draft, await self._traced(review), is_binding, repairs)
        metrics.validations["valid" if not review.faults else "rejected" if is_binding else "tolerated"].inc()
        if review.faults and is_binding:
            self._refuse(draft, review)
        if draft.tool is None:
            review = await self._filled(draft, review, repairs)
        else:
            self._calls.append(Call(f"made{len(self._calls):05}", draft.tool, review.text))
        return [*map(Repaired, repairs), *draft.rest_as(review.text)]

    async def _review(self, draft: JsonDraft, text: str) -> Review:
        if not text:
            return Review(text, [Fault((), f"it holds no JSON {' or '.join(sorted(draft.schema.types))}")])
        with self._context.own_work():
            review = await jobs.reviewed(text, draft.schema)
        if draft.can_become(review.text):
            return review
        return Review(draft.text, [Fault((), "a value that has been sent would have to be spelt otherwise")])

    async def _traced(self, review: Review) -> Review:
        """Return the review in which each fault says whether the conversation states its value."""

        def traced(fault: Fault) -> Fault:
            if not fault.is_of_value or self._context.settings.force_limits:
                return replace(fault, is_stated=False)
            is_stated = fault.is_stated or self._said.has(fault.value, fault.keyword in _OF_LENGTH)
            return replace(fault, is_stated=is_stated or bool(fault.spellings))

        with self._context.own_work():
            return replace(review, faults=await pacing.in_thread_if_slow(lambda: list(map(traced, review.faults))))

    async def _guided(self, draft: JsonDraft, review: Review, is_binding: bool, repairs: list[Repair]) -> Review:
        """Return the review after the model has chosen again each value that it may, if that can settle the text.

        Where no guarantee is asked for, only a label is chosen again. The tool itself can refuse any other value.
        """
        chosen = [fault for fault in review.faults if fault.spellings or (fault.is_of_value and not fault.is_stated)]
        if not is_binding:
            chosen = [fault for fault in chosen if fault.spellings or fault.keyword in _LISTING]
        is_in_vain = is_binding and (self._context.settings.force_limits or len(chosen) < len(review.faults))
        if is_in_vain or not (chosen and self._may_guide):
            return review
        holes = {fault.path: fault.spellings for fault in chosen}
        values = await self._values(draft, review.text, holes, is_needed=is_binding)
        bent = [each for each in chosen if not each.spellings and self._said.is_bent_into(values.get(each.path))]
        if bent:
            return replace(review, faults=[replace(fault, is_stated=True) for fault in bent])
        values = {path: value for path, value in values.items() if not holes[path] or value in holes[path]}
        after = await self._review(draft, with_values(review.text, values)) if values else review
        if len(after.faults) > len(review.faults) - len(chosen):
            return review
        kinds = (Repair.RESPELT_VALUE if fault.spellings else Repair.GUIDED_VALUE for fault in chosen)
        repairs += (kind for kind in dict.fromkeys(kinds) if kind not in repairs)
        return after

    async def _filled(self, draft: JsonDraft, review: Review, repairs: list[Repair]) -> Review:
        """Return the review of a valid answer, with each empty value that the question states filled in."""
        if not self._doubts_nulls or self.has_reasoned:
            return review
        with self._context.own_work():
            gaps = await pacing.in_thread_if_slow(partial(self._gaps.find, review.text, draft.schema.places))
        if not gaps:
            return review
        values = await self._values(draft, review.text, dict.fromkeys(gaps, ()), is_about_nulls=True)
        with self._context.own_work():
            values = await pacing.in_thread_if_slow(partial(self._gaps.stated, review.text, values))
        after = await self._review(draft, with_values(review.text, values)) if values else None
        if not after or after.faults:
            return review
        repairs.append(Repair.FALSE_NULL)
        return after

    async def _values(
        self,
        draft: JsonDraft,
        text: str,
        holes: Mapping[JsonPath, Sequence[Any]],
        is_needed: bool = False,
        is_about_nulls: bool = False,
    ) -> dict[JsonPath, Any]:
        """Return what the model writes in the holes of `text`. Only if that `is_needed` is a backend's failure ours."""
        with self._context.own_work():
            guide = await jobs.guide_to(text, holes, draft.schema)
        if not guide:
            return {}
        try:
            reply = decoded_exactly(await self._ask(Question(guide, draft.tool, tuple(self._calls), is_about_nulls)))
        except ValueError:
            return {}
        except GatewayError as error:
            if is_needed and not isinstance(error, RequestError):
                raise
            log.warning("the model could not be asked for a value again: %s", error.code or error.kind)
            return {}
        first = decoded_exactly(text)
        outermost = (path for path in holes if not any(path[:size] in holes for size in range(len(path))))
        return {path: value_at(reply, path) for path in outermost if _is_same_place(first, reply, path, holes)}

    def _refuse(self, draft: JsonDraft, review: Review) -> NoReturn:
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


def _is_same_place(first: Any, second: Any, path: JsonPath, holes: Mapping[JsonPath, object]) -> bool:
    """Tell whether two texts speak of one thing at `path`. Without a grammar, a list may come in another order."""
    if value_at(second, path) is MISSING:
        return False
    before, after = value_at(first, path[:-1]), value_at(second, path[:-1])
    if not isinstance(before, dict) or not any(isinstance(step, int) for step in path):
        return True
    beside = (key for key in before.keys() & after.keys() if (*path[:-1], key) not in holes)
    return all(before[key] == after[key] for key in beside if not isinstance(before[key], dict | list))
