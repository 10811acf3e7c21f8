"""The client's messages, put as one template wants them.

Each step looks only at a message and those before it or beside it, so a conversation that grows keeps the prompt
that it had, and the backend its cache.
"""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import count, takewhile

import msgspec

from proxy.core.reading import is_deeper_than
from proxy.core.repairs import Repair
from proxy.core.turn import Call, Json, Message, Role, count_leading_system
from proxy.parse.dialects import Dialect
from proxy.parse.dialects.markup import fill
from proxy.prompt.capabilities import TemplateCapabilities
from proxy.prompt.spelling import spell_calls, spell_result

FILLER = "(no text)"
"""The text of a turn that a template insists on. Some refuse an empty one."""

_DEEPEST = 100  # levels of arguments; templates walk them by recursion
_OTHER: dict[Role, Role] = {"user": "assistant", "assistant": "user"}
_SHORT_ID = re.compile(r"[a-zA-Z0-9]{9}")  # what Mistral's templates want
_decode_object = msgspec.json.Decoder(Json, float_hook=float).decode


class History:
    """A conversation rearranged for one template, as `messages`, with the `repairs` that this took."""

    def __init__(self, messages: Sequence[Message], capabilities: TemplateCapabilities, dialect: Dialect) -> None:
        self.repairs: list[Repair] = []
        self._capabilities = capabilities
        self._dialect = dialect
        self._call_numbers = count()
        self._call_ids: set[str] = set()
        if capabilities.system and not capabilities.system_alone and all(each.role != "user" for each in messages):
            self.repairs.append(Repair.HISTORY_ROLES)
            messages = with_a_question(messages)
        arranged = self._alternating(
            with_roles_placed(self._with_calls_placed(messages), self._in_accepted_role, _merged)
        )
        self.messages = [self._for_template(message) for message in arranged]

    # Roles

    def _in_accepted_role(self, message: Message, is_late: bool) -> Message:
        """Return the message, as user text if the template would refuse or drop its role."""
        capabilities = self._capabilities
        if message.role == "system" and not (capabilities.late_system if is_late else capabilities.system):
            return Message("user", message.content)
        if message.role == "tool" and not capabilities.results:
            return Message("user", spell_result(message.content))
        return message

    def _alternating(self, messages: Iterable[Message]) -> list[Message]:
        """Make user and assistant take turns, where the template insists on it."""
        capabilities = self._capabilities
        placed: list[Message] = []
        speaker = "" if capabilities.answer_first else "assistant"  # of the last turn
        for message in messages:
            if message.role == "assistant" and not (message.content or message.calls or capabilities.empty_answer):
                self.repairs.append(Repair.HISTORY_ROLES)
                message = replace(message, content=FILLER)
            last = placed[-1] if placed else Message("system")
            is_turn = message.role in _OTHER and (capabilities.calls_are_turns or not message.calls)
            if is_turn and message.role == speaker:
                is_first = len(placed) < 2 and last.role == "system"
                if last.role == speaker and not (last.calls or capabilities.repeated_roles):
                    self.repairs.append(Repair.HISTORY_ROLES)
                    message = _merged(placed.pop(), message)
                elif is_first or not capabilities.calls_are_turns:
                    self.repairs.append(Repair.HISTORY_ROLES)
                    placed.append(Message(_OTHER[message.role], FILLER))
            speaker = message.role if is_turn else speaker
            placed.append(message)
        return placed

    # Calls

    def _with_calls_placed(self, messages: Sequence[Message]) -> Iterator[Message]:
        position = 0
        while position < len(messages):
            message = messages[position]
            position += 1
            if message.role == "assistant":
                message = _with_inline_reasoning_moved(message)
            if not message.calls:
                yield self._lone(message)
                continue
            following = (messages[index] for index in range(position, len(messages)))
            after = list(takewhile(lambda each: each.role in ("tool", "system"), following))
            position += len(after)
            yield from self._exchange(message, after)

    def _exchange(self, message: Message, after: list[Message]) -> Iterator[Message]:
        """Yield an assistant message with calls, then the results in the calls' order: many templates show no ids."""
        capabilities = self._capabilities
        pairs = []
        for call, result in zip(message.calls, self._take_results(message.calls, after), strict=True):
            mended = self._mended(call)
            pairs.append((mended, [replace(result, call_id=mended.id, name=call.name)] if result else []))

        if capabilities.calls and capabilities.content_apart and message.content:
            yield Message("assistant", message.content)
            message = replace(message, content="")
        if capabilities.calls and not capabilities.parallel_calls:
            for call, answers in pairs:
                yield from (replace(message, calls=(call,)), *answers)
                message = Message("assistant")
        else:
            calls = tuple(call for call, _ in pairs)
            if not capabilities.calls and self._dialect.calls:
                text = message.content + spell_calls(calls, self._dialect.calls)
                yield replace(message, content=text.strip(), calls=())
            else:
                yield replace(message, calls=calls)
            yield from (answer for _, answers in pairs for answer in answers)
        yield from map(self._lone, after)

    def _take_results(self, calls: Sequence[Call], among: list[Message]) -> list[Message | None]:
        """Pop each call's result from `among`. One with an id that no call has answers the first call left."""
        self._call_ids.update(call.id for call in calls)

        def pop_first(candidates: Iterable[int]) -> Message | None:
            index = next((index for index in candidates if among[index].role == "tool"), None)
            return None if index is None else among.pop(index)

        results = [pop_first(n for n, each in enumerate(among) if each.call_id == call.id) for call in calls]
        for index, result in enumerate(results):
            if not result and (
                stray := pop_first(n for n, each in enumerate(among) if each.call_id not in self._call_ids)
            ):
                results[index] = stray
                self.repairs.append(Repair.HISTORY_ID)
        return results

    def _lone(self, message: Message) -> Message:
        """Return the message, as user text if it is a result that answers no call and the template would refuse it."""
        if message.role != "tool" or self._capabilities.lone_results or not self._capabilities.results:
            return message
        self.repairs.append(Repair.HISTORY_ROLES)
        return Message("user", spell_result(message.content))

    def _mended(self, call: Call) -> Call:
        arguments = as_object(call.arguments, self.repairs.append)
        call_id, number = call.id, next(self._call_numbers)
        syntax = self._dialect.calls
        if syntax and syntax.history_id:
            call_id = fill(syntax.history_id, name=call.name, index=str(number))
        elif not (call_id and (self._capabilities.any_id or _SHORT_ID.fullmatch(call_id))):
            self.repairs.append(Repair.HISTORY_ID)
            call_id = f"c{number:08}"
        return Call(call_id, call.name, arguments)

    # The template's own terms

    def _for_template(self, message: Message) -> Json:
        capabilities = self._capabilities
        content, reasoning = message.content, message.reasoning
        if message.calls and reasoning and not capabilities.reasoning_beside_content:
            content, reasoning = "", _paragraphs(reasoning, content)
        fields: Json = {"role": message.role, "content": content}
        fields |= capabilities.in_every_answer if message.role == "assistant" else {}
        optional = {capabilities.reasoning_key: reasoning, "name": message.name, "tool_call_id": message.call_id}
        fields |= {key: value for key, value in optional.items() if value}
        if message.calls:
            fields["content"] = content or capabilities.content_beside_calls
            fields["tool_calls"] = [self._call_for_template(call) for call in message.calls]
        if reasoning and capabilities.reasoning_as_part and message.role == "assistant":
            fields["content"] = [{"type": "thinking", "thinking": reasoning}, {"type": "text", "text": content}]
        return fields

    def _call_for_template(self, call: Call) -> Json:
        arguments = call.arguments if self._capabilities.text_arguments else json.loads(call.arguments)
        return {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": arguments}}


def _with_inline_reasoning_moved(message: Message) -> Message:
    """Take back the form in which `reasoning_format: inline` sends reasoning out."""
    if message.reasoning or not message.content.startswith("<think>") or "</think>" not in message.content:
        return message
    reasoning, _, content = message.content.removeprefix("<think>").partition("</think>")
    return replace(message, reasoning=reasoning.strip("\n"), content=content.removeprefix("\n\n"))


def with_a_question(messages: Sequence[Message]) -> list[Message]:
    """Return a history that has no message of the user's with one: its opening system text, which has the task."""
    leading = messages[: count_leading_system(messages)]
    return [Message("user", _paragraphs(*(each.content for each in leading)) or FILLER), *messages[len(leading) :]]


def with_roles_placed(
    messages: Iterable[Message],
    in_accepted_role: Callable[[Message, bool], Message],
    merged: Callable[[Message, Message], Message],
) -> list[Message]:
    """Merge neighbouring system messages, and a message whose role was changed with its neighbours of the new one.

    `in_accepted_role` is told whether the conversation has begun before the message.
    """
    placed: list[Message] = []
    joins = False  # whether the last message takes in a next one of its role
    for given in messages:
        message = in_accepted_role(given, bool(placed) and (placed[-1].role != "system" or len(placed) > 1))
        joined, joins = joins, message is not given or message.role == "system"
        if placed and placed[-1].role == message.role and (joined or joins):
            placed[-1] = merged(placed[-1], message)
        else:
            placed.append(message)
    return placed


def as_object(arguments: str, note: Callable[[Repair], None]) -> str:
    """Return a past call's arguments as a JSON object, wrapping any other text in one and noting the repair.

    One cut-off call, sent back with every later turn, must not end the conversation.
    """
    arguments = arguments.strip() or "{}"
    if _is_object(arguments):
        return arguments
    note(Repair.HISTORY_ARGUMENTS)
    return json.dumps({"arguments": arguments}, ensure_ascii=False)


def _is_object(text: str) -> bool:
    """Return whether `text` is a JSON object that can be decoded and written out again.

    That rules out a lone surrogate, and an endless integer or nesting.
    """
    try:
        return not is_deeper_than(_DEEPEST, _decode_object(text))
    except (ValueError, RecursionError):
        return False


def _merged(first: Message, second: Message) -> Message:
    content, reasoning = _paragraphs(first.content, second.content), _paragraphs(first.reasoning, second.reasoning)
    return replace(first, content=content, reasoning=reasoning, calls=second.calls)


def _paragraphs(*texts: str) -> str:
    return "\n\n".join(filter(None, texts))
