"""Each way in which the gateway departs from what it was given. docs/answers.md has the evidence that each needs."""

from collections.abc import Callable
from enum import StrEnum


class Repair(StrEnum):
    """One kind of repair. Its value is the sentence with which the status page explains it."""

    # Of what the model wrote.
    ANSWER_IN_REASONING = "The answer arrived as reasoning, and was delivered as the answer."
    CALL_IN_REASONING = "The model made a tool call inside its reasoning, and it was delivered as a call."
    CUT_OFF_CALL = "The token limit cut a tool call off, so the incomplete call was dropped."
    DOUBLED_OPENER = "The model opened its reasoning or a value twice, and the second opener was removed."
    ENCODED_ARGUMENTS = "A call's arguments were a string that held JSON, and were delivered as the object."
    FENCED_CALL = "The whole answer was a tool call in a code fence, and was delivered as a call."
    MISSING_CLOSER = "The model left out the markup that closes a call, a value or its reasoning."
    MISSING_OPENER = "The model left out the markup that opens a call, and the call was still delivered."
    MISSPELT_MARKUP = "The model wrote a call's markup nearly right, and the call was still delivered."
    MISSPELT_NAME = "The model spelt a tool's name in another way, and the call went to the only tool that it can mean."
    NO_ANSWER = "The model ended its turn inside its reasoning, and was made to go on and answer."
    NOISY_HEADER = "The model wrote a faulty message header, and its call or text was still delivered."
    OTHER_SYNTAX = "The model made a call in another family's syntax, and it was delivered as a call."
    QUALIFIED_NAME = "The model put a namespace before a tool's name, which was removed."
    REASONING_LOOP = "The model's reasoning repeated itself without end, and was closed so that it answered."
    RENAMED_ARGUMENT = "The model gave a tool's free text under another key, and it was delivered as that text."
    REPEATED_ARGUMENT = "The model gave one argument more than once, and every value was kept."
    REQUOTED_VALUE = "A value's quotes did not fit its schema, and it was delivered with the schema's type."
    STRAY_CLOSER = "The model closed something that was not open, and the closer was removed."
    SURPLUS_CALL = "The model made a second call where only one was allowed, and it was dropped."
    TEXT_AFTER_CALLS = "The model wrote on after its calls, usually to invent their results, and was stopped."
    TEXT_AROUND_JSON = "The model put a code fence or prose around its JSON, which was removed."
    UNESCAPED_CONTROL = "The model put a raw line end or tab into a JSON string, and it was escaped."
    WITHHELD_CALL = "The model called a tool that tool_choice rules out, and the call was dropped."
    WRAPPED_ARGUMENTS = "The model wrapped a call's arguments in one more object, which was removed."

    # Of a value under a schema.
    FALSE_NULL = "The model left a value empty that the text states, and gave it when it was asked again."
    GUIDED_VALUE = "A value of the model's own choice broke a limit, and the model chose again within it."
    RESPELT_VALUE = "A value fitted its schema only in another spelling, and was delivered in that."

    # Of the request.
    CONTROL_TEXT = "A message spelled one of the model's control tokens, and it was kept as plain text."
    DROPPED_MESSAGES = "The history was too long, and its oldest messages were dropped, as the client allowed."
    HISTORY_ARGUMENTS = "An earlier call's arguments were no JSON object, and were wrapped in one."
    HISTORY_ID = "An earlier call or result had no usable id, and was given one."
    HISTORY_NAME = "An earlier call had no name, and was given one."
    HISTORY_ROLES = "The messages came in an order that the chat template refuses, and were merged or completed."
    LONE_SURROGATE = "The request held half of a character, which was replaced."
    RESTORED_REASONING = "The client sent a call back without the reasoning before it, which was put back."
    UNAVAILABLE_TOOL = "The request had a hosted tool such as web search, and the model was told it has none."
    UNREADABLE_PART = "A message held a file or image that the model cannot take, and it got a note instead."

    # Of what a backend sent.
    CALL_FORMAT = "The backend sent a call with a faulty id, name or arguments, and it was put right."
    DOUBLED_FIRST_TOKEN = "The backend sent the first token twice, and the copy was removed."
    FINISH_REASON = "The backend's finish reason was missing or wrong, and was corrected."
    FIRST_TOKEN_RUN = "The backend sent the first token three times or more, and the copies were removed."
    LEAKED_CALL = "The backend sent a tool call as text, and it was delivered as a call."
    LEAKED_REASONING = "The backend sent reasoning as part of the answer, and it was moved to its own field."
    LOST_ANSWER = "The backend's stream lost the answer, so it was asked for again, whole."
    LOST_LOGPROBS = "The backend left out the log probabilities of tokens that it had drafted, and was asked for them."
    REFUSED_FIELD = "The backend refused an optional field, and was asked again without it or with a plainer one."
    REPEATED_CALL = "The backend sent the same tool call twice, and it was delivered once."
    REPEATED_TEXT = "The backend sent the same text twice, and it was delivered once."
    RESTARTED_ANSWER = "The backend began its answer again in the middle of the stream."
    UNDECLARED_CALL = "The backend reported a call to a tool that was not declared, and it was sent as text."

    @property
    def label(self) -> str:
        """Its name in the log, the metrics and recordings."""
        return self.name.lower()


Note = Callable[[Repair], None]
"""A function that is told of each repair that is made."""
