"""The client's messages, put as one template wants them.

Each step looks only at a message and its neighbours, so a conversation that grows keeps the prompt
that it had, and the backend its cache.
"""

import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import count, takewhile

import msgspec

from proxy.dialects import Dialect
from proxy.dialects.markup import fill
from proxy.events import Repair
from proxy.prompt.habits import Habits
from proxy.prompt.spelling import spell_calls, spell_result
from proxy.turn import Call, Json, Message


class History:
    def __init__(self, messages: Sequence[Message], habits: Habits, dialect: Dialect) -> None:
        self.repairs: list[Repair] = []
        self._habits = habits
        self._dialect = dialect
        self._call_numbers = count()
        arranged = self._with_roles_placed(self._with_calls_placed(messages))
        self.messages = [self._for_template(message) for message in arranged]

    def _with_roles_placed(self, messages: Iterable[Message]) -> list[Message]:
        """Merge neighbouring system messages. A role that the template would refuse or drop becomes user text."""
        habits = self._habits
        placed: list[Message] = []
        joins = False  # whether the last message takes in a next one of its role
        for given in messages:
            is_late = bool(placed) and placed[-1].role != "system"
            if given.role == "system" and not (habits.late_system if is_late else habits.system):
                message = Message("user", given.content)
            elif given.role == "tool" and not habits.results:
                message = Message("user", spell_result(given.content))
            else:
                message = given
            joined, joins = joins, message is not given or message.role == "system"
            if placed and placed[-1].role == message.role and (joined or joins):
                placed[-1] = replace(placed[-1], content=_paragraphs(placed[-1].content, message.content))
            else:
                placed.append(message)
        return placed

    def _with_calls_placed(self, messages: Sequence[Message]) -> Iterator[Message]:
        position = 0
        while position < len(messages):
            message = messages[position]
            position += 1
            if message.role == "assistant":
                message = _with_inline_reasoning_moved(message)
            if not message.calls:
                yield message
                continue
            following = (messages[index] for index in range(position, len(messages)))
            results = list(takewhile(lambda result: result.role == "tool", following))
            position += len(results)
            yield from self._exchange(message, results)

    def _exchange(self, message: Message, results: list[Message]) -> Iterator[Message]:
        """One assistant message with calls, and their results in the order of the calls: many templates show no ids."""
        pairs = []
        for call in message.calls:
            mended = self._mended(call)
            result = next((result for result in results if result.call_id == call.id), None)
            if result:
                results.remove(result)
            pairs.append((mended, [replace(result, call_id=mended.id, name=call.name)] if result else []))

        if self._habits.calls and not self._habits.parallel_calls:
            for call, answers in pairs:
                yield from (replace(message, calls=(call,)), *answers)
                message = Message("assistant")
        else:
            calls = tuple(call for call, _ in pairs)
            if not self._habits.calls and self._dialect.calls:
                text = message.content + spell_calls(calls, self._dialect.calls)
                yield replace(message, content=text.strip(), calls=())
            else:
                yield replace(message, calls=calls)
            yield from (answer for _, answers in pairs for answer in answers)
        yield from results

    def _mended(self, call: Call) -> Call:
        arguments = call.arguments.strip() or "{}"
        try:
            msgspec.json.decode(arguments, type=dict[str, msgspec.Raw])
        except (msgspec.DecodeError, RecursionError):
            # One cut-off call, sent back with every later turn, must not end the conversation.
            self.repairs.append(Repair.HISTORY_ARGUMENTS)
            arguments = json.dumps({"arguments": arguments}, ensure_ascii=False)
        call_id = call.id
        if (syntax := self._dialect.calls) and syntax.history_id:
            call_id = fill(syntax.history_id, name=call.name, index=str(next(self._call_numbers)))
        return Call(call_id, call.name, arguments)

    def _for_template(self, message: Message) -> Json:
        habits = self._habits
        content, reasoning = message.content, message.reasoning
        if message.calls and reasoning and not habits.reasoning_beside_content:
            content, reasoning = "", _paragraphs(reasoning, content)
        fields: Json = {"role": message.role, "content": content}
        optional = {habits.reasoning_key: reasoning, "name": message.name, "tool_call_id": message.call_id}
        fields |= {key: value for key, value in optional.items() if value}
        if message.calls:
            fields["content"] = content or habits.content_beside_calls
            fields["tool_calls"] = [self._call_for_template(call) for call in message.calls]
        return fields

    def _call_for_template(self, call: Call) -> Json:
        arguments = call.arguments if self._habits.text_arguments else json.loads(call.arguments)
        return {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": arguments}}


def _with_inline_reasoning_moved(message: Message) -> Message:
    """Take back the form in which `reasoning_format: inline` sends reasoning out."""
    if message.reasoning or not message.content.startswith("<think>") or "</think>" not in message.content:
        return message
    reasoning, _, content = message.content.removeprefix("<think>").partition("</think>")
    return replace(message, reasoning=reasoning.strip("\n"), content=content.removeprefix("\n\n"))


def _paragraphs(*texts: str) -> str:
    return "\n\n".join(filter(None, texts))
