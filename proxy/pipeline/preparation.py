"""From the client's turn to the one that any backend is to get, and to the next one if a backend refuses that."""

import re
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

from proxy.core.errors import ContextOverflowError, GatewayError, RequestError
from proxy.core.repairs import Note, Repair
from proxy.core.turn import Message, Turn
from proxy.pipeline.attempts import steering
from proxy.pipeline.parts import with_parts_read, without_refused_parts
from proxy.pipeline.schemas import jobs
from proxy.pipeline.schemas.contracts import compiled_answer
from proxy.pipeline.truncation import Truncation
from proxy.prompt.history import with_a_question
from proxy.routing import Service
from proxy.runtime.offload import pacing
from proxy.runtime.settings import Settings
from proxy.schema import CompiledSchema, check_sizes

_NO_NAME = "unnamed_tool"
_WANTS_QUESTION = re.compile(r"user (query|message)|roles? must", re.IGNORECASE)


@dataclass(eq=False)
class Preparation:
    """One client's turn on its way to a backend, with what that backend's refusals have changed about it."""

    _given: Turn
    _settings: Settings
    _note: Note
    _truncation: Truncation = field(default_factory=Truncation)
    _says_null: bool = True
    _prepared: tuple[Turn, CompiledSchema | None] | None = field(default=None, init=False)

    @classmethod
    def of(cls, given: Turn, service: Service, settings: Settings, note: Note) -> "Preparation":
        """Return the preparation of a turn, in which the defaults fill what the client has left open."""
        for defaults in service.defaults:
            given = given.with_defaults(defaults)
        if given.thinking.budget is None and settings.reasoning_budget >= 0:
            given = replace(given, thinking=replace(given.thinking, budget=settings.reasoning_budget))
        return cls(given, settings, note)

    async def prepared(self) -> tuple[Turn, CompiledSchema | None]:
        """Return the turn with all that the model must be told, and its answer's schema. Raises RequestError."""
        if not self._prepared:
            turn = await pacing.paced(self._in_words)
            is_shown = self._settings.schema_in_prompt and not turn.is_verbatim
            answer = await compiled_answer(turn, is_shown, self._settings.force_limits)
            if answer and is_shown:
                outline = answer.outline if self._says_null else await jobs.words_without_nulls(answer)
                turn = await pacing.paced(partial(steering.with_schema_in_words, turn, outline))
            # Beside a forced call only the schema's words stay, so that the prompt does not change with `tool_choice`.
            self._prepared = (turn, answer) if turn.wants_json else (replace(turn, answer=None), None)
        return self._prepared

    def without_nulls(self) -> "Preparation":
        """Return the preparation whose words do not say that a value may be null or left out."""
        return replace(self, _says_null=False)

    def amended(self, refusal: GatewayError) -> "Preparation | None":
        """Return the preparation that avoids what a backend has refused, or None if there is none.

        Raises RequestError if the refusal can only be of a part of the user's newest message.
        """
        given = self._given
        if isinstance(refusal, ContextOverflowError) and self.has_restored_reasoning:
            return replace(self, _given=replace(given, messages=tuple(map(_as_sent, given.messages))))
        if isinstance(refusal, ContextOverflowError):
            further = given.may_truncate and self._truncation.further(self.said)
            if not further:
                return None
            self._note(Repair.DROPPED_MESSAGES)
            return replace(self, _truncation=further)
        if _WANTS_QUESTION.search(str(refusal)) and all(message.role != "user" for message in given.messages):
            self._note(Repair.HISTORY_ROLES)
            return replace(self, _given=replace(given, messages=tuple(with_a_question(given.messages))))
        marked = self._prepared and without_refused_parts(given, self._prepared[0], refusal)
        return replace(self, _given=marked) if marked else None

    @property
    def has_restored_reasoning(self) -> bool:
        return any(message.is_restored for message in self._given.messages)

    @cached_property
    def said(self) -> Turn:
        """The turn with its files read, and with none of the gateway's words."""
        return with_parts_read(self._given, self._note) if self._given.first_media else self._given

    def _in_words(self) -> Turn:
        turn = self.said
        if turn.tools or turn.answer:
            check_sizes(turn)
        if self._truncation.dropped:
            turn = self._truncation.applied_to(turn)
        turn = replace(turn, messages=tuple(map(self._named, turn.messages)))
        if not turn.hosted_tools:
            return turn
        if self._settings.hosted_tools == "refuse":
            tool = turn.hosted_tools[0]
            raise RequestError(f"{tool.path}: This server runs no tools itself, such as {tool.name}", param=tool.path)
        self._note(Repair.UNAVAILABLE_TOOL)
        return steering.with_hosted_tools_in_words(turn)

    def _named(self, message: Message) -> Message:
        """Return the message with a name for each of its calls, and with its speaker's name in its text.

        Hardly any template shows a speaker's name. An assistant's stays out, since the model would copy it.
        """
        if message.calls and not all(call.name for call in message.calls):
            self._note(Repair.HISTORY_NAME)
            return replace(message, calls=tuple(replace(call, name=call.name or _NO_NAME) for call in message.calls))
        if not message.name or message.role not in ("user", "system") or message.name.lower() == message.role:
            return message
        if message.content.startswith(prefix := f"{message.name}: "):
            return message
        media = tuple(replace(each, position=each.position and each.position + len(prefix)) for each in message.media)
        return replace(message, content=prefix + message.content, media=media)


def _as_sent(message: Message) -> Message:
    return replace(message, reasoning="", is_restored=False) if message.is_restored else message
