"""What the backend is asked, beyond the client's own messages: instructions in words, the grammar, a correction."""

from collections.abc import Sequence
from dataclasses import replace

from proxy.backends import RawRoute, Steering
from proxy.core.errors import Violation
from proxy.core.turn import Call, Json, Message, Turn, count_leading_system
from proxy.parse.dialects import Dialect, Start
from proxy.prompt import Prompt

# Characters. Small models answer better when the schema comes before a question. A longer text comes first, so that
# it stays in the backend's cache when it is sent again with another schema.
_SHORT = 1000


def with_schema_in_words(turn: Turn, outline: str) -> Turn:
    """Add the answer's schema to the last thing that a user or a tool has said.

    The next turn may have another schema or none, and the backend reads again all that follows the words.
    """
    words = f"{'Give your final answer as' if turn.tools else 'Answer with'} {outline}"
    if turn.answer and turn.answer.description:
        words += f"\n{turn.answer.description}"
    place = _last_said(turn)
    if place is not None and _is_short_question(turn.messages[place]):
        return _with_content(turn, place, f"{words}\n\n{turn.messages[place].content}")
    return with_last_words(turn, words)


def _is_short_question(message: Message) -> bool:
    return message.role == "user" and len(message.content) <= _SHORT and not message.media


def with_tool_choice_in_words(turn: Turn) -> Turn:
    """Say at the very end which of the tools on show are ruled out. A call that is forced needs no words."""
    if not turn.withheld_names or turn.tool_choice.required:
        return turn
    names = ", ".join(turn.withheld_names)
    words = f"These tools are not available now: {names}." if turn.offered_tools else "Answer without calling a tool."
    return with_last_words(turn, words)


def with_hosted_tools_in_words(turn: Turn) -> Turn:
    """Say after the system text which tools nobody runs, or the model would make up what they have found."""
    names = ", ".join(dict.fromkeys(tool.name for tool in turn.hosted_tools))
    words = f"These tools are unavailable: {names}. If you need one, say that it is unavailable. Never invent results."
    leading = count_leading_system(turn.messages)
    return replace(turn, messages=(*turn.messages[:leading], Message("system", words), *turn.messages[leading:]))


def with_last_words(turn: Turn, words: str) -> Turn:
    """Return the turn with `words` at the end of the last thing that a user or a tool has said."""
    place = _last_said(turn)
    if place is None:
        return _with_messages(turn, Message("user", words))
    return _with_content(turn, place, f"{turn.messages[place].content}\n\n{words}")


def _last_said(turn: Turn) -> int | None:
    return max((index for index, message in enumerate(turn.messages) if message.role in ("user", "tool")), default=None)


def _with_content(turn: Turn, index: int, content: str) -> Turn:
    messages = list(turn.messages)
    messages[index] = replace(messages[index], content=content)
    return replace(turn, messages=tuple(messages))


def with_correction(turn: Turn, violation: Violation) -> Turn:
    """Return the turn for another attempt, in which the model sees what it wrote and what was wrong with it."""
    advice = f"That was refused: {violation}. Try again."
    if call := violation.call:
        return _with_messages(turn, Message("assistant", calls=(call,)), Message("tool", advice, call_id=call.id))
    return _with_messages(turn, Message("assistant", turn.begun_answer + violation.written), Message("user", advice))


def with_calls_made(turn: Turn, calls: Sequence[Call]) -> Turn:
    """Return the turn in which the model has made some calls, and is to make the next one."""
    if not calls:
        return turn
    results = (Message("tool", "Accepted. Make the next call.", call_id=call.id) for call in calls)
    return _with_messages(turn, Message("assistant", calls=tuple(calls)), *results)


def _with_messages(turn: Turn, *more: Message) -> Turn:
    end = len(turn.messages) - bool(turn.begun_answer)
    return replace(turn, messages=(*turn.messages[:end], *more, *turn.messages[end:]))


def fitted_to_own_grammar(prompt: Prompt, turn: Turn) -> Prompt:
    """Lead the prompt up to the answer, unless the client's grammar provides for reasoning."""
    dialect, grammar = prompt.dialect, turn.decoding.grammar
    if not grammar or turn.decoding.is_lazy or prompt.start is Start.MID_ANSWER:
        return prompt
    closer = (dialect.channels and dialect.channels.body) or (dialect.reasoning and dialect.reasoning.close)
    if not closer or closer.words[0] in grammar:
        return prompt
    way = dialect.answer_prefix(prompt.start)
    return replace(prompt, text=prompt.text + way, start=Start.MID_ANSWER) if way else prompt


def may_steer(turn: Turn) -> bool:
    """Tell whether our grammar can be used.

    It cannot stand beside the client's, end a turn that may not end, or take over inside a JSON value.
    """
    return not (turn.decoding.grammar or turn.decoding.ignores_end or (turn.answer and turn.begun_answer))


def steers(route: RawRoute, turn: Turn, is_needed: bool = False) -> bool:
    """Tell whether a turn gets our grammar on a raw route. It `is_needed` where free text will not do."""
    is_worthwhile = route.steering is Steering.ALWAYS or (is_needed and route.steering is not Steering.NEVER)
    return is_worthwhile and may_steer(turn)


def grammar_start(route: RawRoute, turn: Turn, dialect: Dialect, start: Start) -> Start | None:
    """Return the part of the turn at which the server begins to apply a grammar, or None if that is too late."""
    if route.steering is not Steering.AFTER_REASONING:
        return start
    if dialect.channels:  # it waits for the header of the answer, which a call does not have
        return None if turn.tool_choice.required else Start.MID_ANSWER
    return Start.CONTENT if start in (Start.REASONING, Start.UNDECIDED) else start


def wants_progress(turn: Turn) -> bool:
    """Tell whether the client has asked for llama.cpp's reports of progress."""
    return bool(turn.decoding.reports_progress or turn.decoding.reports_timings)


def progress_fields(turn: Turn, prompt_progress: Json | None, timings: Json | None) -> Json:
    """Return those of llama.cpp's reports that the client itself asked for. Its web UI shows them."""
    reports = {
        "prompt_progress": turn.decoding.reports_progress and prompt_progress,
        "timings": turn.decoding.reports_timings and timings,
    }
    return {name: report for name, report in reports.items() if report}
