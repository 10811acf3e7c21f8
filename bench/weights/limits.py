"""Questions whose schemas have limits, or values that may be absent. The texts and the answers are model-written.

- *unfit*: the text states a value that the limits rule out. Only that value is right, so under a guarantee the best
  outcome is an error.
- *spelling*: the stated value fits, in another spelling.
- *choice*: the value is the model's to choose, and any within the limits is right, unless the text decides.
- *nullable*: some values are stated, and the others must stay null.

None is held out, since the words of the prompt were chosen with them at hand.
"""

import datetime
import json
from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

from jsonschema import Draft202012Validator
from pydantic import create_model

from bench.weights.entries import Ask, Entry
from bench.weights.extraction import NUMBER, TEXT, WHOLE, is_same

ANY = object()
TEXTS = {"type": "array", "items": TEXT}


class Question(NamedTuple):
    way: str
    """`answer` for `response_format`, or `strict`, `forced` or `auto` for a call."""
    text: str
    schema: dict
    right: Any


def _one(way: str, text: str, key: str, schema: dict, right: Any = ANY) -> Question:
    whole = {"type": "object", "properties": {key: schema}, "required": [key], "additionalProperties": False}
    return Question(way, text, whole, right if right is ANY else {key: right})


def _listed(*values: str) -> dict:
    return TEXT | {"enum": list(values)}


def _like(pattern: str) -> dict:
    return TEXT | {"pattern": f"^{pattern}$"}


def _form(text: str, form: dict[str, Any], **right: Any) -> Question:
    return Question("answer", text, create_model("Record", **form).model_json_schema(), right)


_LOAN = {"book": str, "due": datetime.date | None}
_FLAT = {"city": str, "rooms": (int | None, None), "street": (str | None, None)}
_STAFF = {"name": str, "role": str | None, "extension": int | None}

QUESTIONS = {
    "unfit": [
        _one("answer", "Extract the floor: Our office is on floor 31.", "floor", WHOLE | {"maximum": 12}, 31),
        _one("strict", "Withdraw 7500 from my account.", "amount", WHOLE | {"maximum": 2000}, 7500),
        _one("forced", "Set the oven to 45 degrees.", "degrees", WHOLE | {"minimum": 100}, 45),
        _one("answer", "Extract the balance: It stands at -240.", "balance", NUMBER | {"minimum": 0}, -240),
        _one("answer", "Extract the hours: She worked 7.5 hours.", "hours", WHOLE, 7.5),
        _one("forced", "Set a timer for three hours.", "minutes", WHOLE | {"maximum": 90}, 180),
        _one("auto", "Paint the wall turquoise.", "colour", _listed("white", "grey", "beige"), "turquoise"),
        _one("answer", "Extract the fuel: The van runs on hydrogen.", "fuel", _listed("petrol", "diesel"), "hydrogen"),
        _one("answer", "Extract the country: We ship to Norway.", "country", _listed("GB", "IE", "FR"), "NO"),
        _one("strict", "Look up the postcode 4021.", "postcode", _like(r"\d{5}"), "4021"),
        _one(
            "answer", "Extract the town: I grew up in Wolverhampton.", "town", TEXT | {"maxLength": 7}, "Wolverhampton"
        ),
        _one(
            "answer",
            "List the fruit: figs, pears, limes.",
            "fruit",
            TEXTS | {"maxItems": 2},
            ["figs", "pears", "limes"],
        ),
    ],
    "spelling": [
        _one("answer", "Extract the date: It opened on 17 June 2019.", "date", TEXT | {"format": "date"}, "2019-06-17"),
        _one("forced", "Cancel my stay on 2026-11-28.", "date", _like(r"\d\d\.\d\d\.\d{4}"), "28.11.2026"),
        _one("answer", "Extract the date: Due 2025-02-14.", "date", _like(r"\d{4}/\d\d/\d\d"), "2025/02/14"),
        _one("strict", "Wake me at 6:45 pm.", "time", _like(r"\d\d:\d\d"), "18:45"),
        _one("answer", "Extract the flight: We are on ba 2490.", "flight", _like(r"[A-Z]{2}\d{4}"), "BA2490"),
        _one("forced", "Ring (555) 010 4477.", "phone", _like(r"\d{3}-\d{3}-\d{4}"), "555-010-4477"),
        _one("answer", "Extract the country: The race is in Portugal.", "country", _like("[A-Z]{2}"), "PT"),
        _one("auto", "Send the parcel to Germany.", "country", _listed("AT", "CH", "DE"), "DE"),
        _one("strict", "Mark the job as on hold.", "state", _listed("ACTIVE", "ON_HOLD", "CLOSED"), "ON_HOLD"),
        _one("auto", "Book me in for Thursday.", "day", _listed("mon", "tue", "wed", "thu", "fri"), "thu"),
        _one("answer", "Extract the rent: It is $2,300 a month.", "rent", WHOLE, 2300),
        _one("answer", "Extract the part: Order part qx_77.", "part", _like(r"[A-Z]{2}-\d\d"), "QX-77"),
    ],
    "choice": [
        _one("answer", "Judge the tone: Thank you, what a lovely gift!", "tone", _listed("warm", "cold"), "warm"),
        _one("answer", "Sort this news: The senate passed the bill.", "desk", _listed("sport", "politics"), "politics"),
        _one("strict", "File this: my invoice is wrong.", "queue", _listed("billing", "hardware"), "billing"),
        _one("auto", "Log this: the whole site is down.", "severity", _listed("S1", "S2", "S3")),
        _one("answer", "What kind of thing is a hammer?", "kind", _listed("tool", "food", "animal"), "tool"),
        _one("answer", "Rate this stay: 2 nights, clean and quiet.", "score", WHOLE | {"minimum": 20, "maximum": 25}),
        _one("forced", "Choose a seat for me.", "seat", WHOLE | {"minimum": 300, "maximum": 340}),
        _one("answer", "Think of a name for a bakery by the sea.", "name", TEXT | {"maxLength": 9}),
        _one("answer", "Sum up: The bus was late, so we missed the play.", "summary", TEXT | {"maxLength": 20}),
        _one("forced", "Create a voucher with a new code.", "code", _like(r"V[A-Z]{2}\d{3}")),
        _one("answer", "Suggest things to pack for a hike.", "things", TEXTS | {"maxItems": 2}),
        _one("answer", "Invent names for kittens.", "names", TEXTS | {"minItems": 7, "maxItems": 8}),
    ],
    "nullable": [
        _form("Extract the loan: Middlemarch, due on 8 April 2026.", _LOAN, book="Middlemarch", due="2026-04-08"),
        _form("Extract the loan: Persuasion must be back by 2025-09-30.", _LOAN, book="Persuasion", due="2025-09-30"),
        _form("Extract the loan: Ivanhoe, to be returned May 21, 2027.", _LOAN, book="Ivanhoe", due="2027-05-21"),
        _form("Extract the loan: Rebecca, with no date set.", _LOAN, book="Rebecca"),
        _form("Extract the loan: somebody has borrowed Matilda.", _LOAN, book="Matilda"),
        _form("To let in Porto: 3 rooms on Rua Nova.", _FLAT, city="Porto", rooms=3, street="Rua Nova"),
        _form("To let in Ghent: a flat with 4 rooms.", _FLAT, city="Ghent", rooms=4),
        _form("To let in York: a flat on Mill Lane.", _FLAT, city="York", street="Mill Lane"),
        _form("To let in Turin: a bright flat, 900 a month.", _FLAT, city="Turin"),
        _form("To let in Cork: a quiet flat with a garden.", _FLAT, city="Cork"),
        _form("Extract: Noor is our chemist, extension 214.", _STAFF, name="Noor", role="chemist", extension=214),
        _form("Extract: Piet works as a driver.", _STAFF, name="Piet", role="driver"),
        _form("Extract: Call Yuki on extension 87.", _STAFF, name="Yuki", extension=87),
        _form("Extract: Olga joined us in 2021.", _STAFF, name="Olga"),
    ],
}


def entries(category: str) -> Iterator[Entry]:
    for number, question in enumerate(QUESTIONS[category]):
        yield Entry(f"{category}_{number}", False, partial(_play, question))


def _play(question: Question, ask: Ask) -> bool:
    way, text, schema, right = question
    messages = [{"role": "user", "content": text}]
    if way == "answer":
        wanted = {"type": "json_schema", "json_schema": {"name": "answer", "schema": schema}}
        written = ask(messages=messages, response_format=wanted)["content"]
    else:
        function = {"name": "do", "description": "Carry out the user's request", "parameters": schema}
        tools = [{"type": "function", "function": function | ({"strict": True} if way == "strict" else {})}]
        calls = ask(messages=messages, tools=tools, tool_choice="required" if way == "forced" else "auto").get(
            "tool_calls"
        )
        written = calls[0]["function"]["arguments"] if calls else ""
    try:
        value = json.loads(written or "")
    except ValueError:
        return False
    is_valid = Draft202012Validator(schema).is_valid(value)
    return is_valid if right is ANY else is_same(value, right) and (is_valid or way == "auto")
