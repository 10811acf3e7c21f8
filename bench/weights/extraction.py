"""Questions under `response_format` whose answers are known. The texts and the answers are model-written.

Each kind of question has a schema as clients really send it, and fills its text from a seeded generator.
Whole kinds are held out, so that tuning cannot fit their wording.
"""

import datetime
import json
import random
from collections.abc import Callable, Iterator
from functools import partial
from itertools import count
from typing import Any, Literal, NamedTuple

from openai.lib._parsing import type_to_response_format_param as strict
from pydantic import BaseModel, Field, create_model

from bench.weights.entries import Ask, Entry

NAMES = ("Ingrid", "Tomas", "Priya", "Kenji", "Amara", "Lucia", "Owen", "Farid", "Greta", "Mateo")
CITIES = ("Lisbon", "Osaka", "Nairobi", "Bergen", "Quito", "Leeds", "Perth", "Krakow")
COLOURS = ("red", "green", "blue", "black", "white", "yellow")
GOODS = ("pencil", "lamp", "kettle", "towel", "hammer", "candle", "basket", "mirror")
BOOKS = (("Emma", "Jane Austen", 1815), ("Dracula", "Bram Stoker", 1897), ("Beloved", "Toni Morrison", 1987))
BOOKS += (("Ulysses", "James Joyce", 1922), ("Solaris", "Stanislaw Lem", 1961), ("Kindred", "Octavia Butler", 1979))
TEXT, WHOLE, NUMBER, FLAG = ({"type": name} for name in ("string", "integer", "number", "boolean"))


class Question(NamedTuple):
    messages: str | list[dict]
    response_format: dict
    answer: Any


Kind = Callable[[random.Random], Question]
_KINDS: list[tuple[Kind, bool]] = []


def entries() -> Iterator[Entry]:
    """Yield one entry of each kind, again and again."""
    for number in count():
        for kind, is_held_out in _KINDS:
            name = f"{kind.__name__}_{number}"
            yield Entry(name, is_held_out, partial(_play, kind(random.Random(name))))


def is_same(given: Any, right: Any) -> bool:
    """Compare an answer with the right one. Case is ignored, and a null counts as a key that is left out."""
    if isinstance(right, dict) and isinstance(given, dict):
        given = {key.casefold(): value for key, value in given.items() if value is not None}
        return len(given) == len(right) and all(is_same(given.get(k.casefold()), value) for k, value in right.items())
    if isinstance(right, list) and isinstance(given, list):
        return len(given) == len(right) and all(map(is_same, given, right))
    if isinstance(right, str) and isinstance(given, str):
        return given.strip().casefold() == right.casefold()
    return given == right and isinstance(given, bool) == isinstance(right, bool)


def _play(question: Question, ask: Ask) -> bool:
    messages = [_user(question.messages)] if isinstance(question.messages, str) else question.messages
    content = ask(messages=messages, response_format=question.response_format)["content"]
    try:
        return is_same(json.loads(content or ""), question.answer)
    except ValueError:
        return False


def _tuning(kind: Kind) -> None:
    _KINDS.append((kind, False))


def _held_out(kind: Kind) -> None:
    _KINDS.append((kind, True))


def _user(text: str) -> dict:
    return {"role": "user", "content": text}


def _format(schema: dict | type[BaseModel], **more: str) -> dict:
    schema = schema if isinstance(schema, dict) else schema.model_json_schema()
    return {"type": "json_schema", "json_schema": {"name": schema.get("title", "answer"), "schema": schema, **more}}


def _record(**properties: dict) -> dict:
    return {"type": "object", "properties": properties, "required": list(properties)}


def _optional(name: str, /, **types: type) -> type[BaseModel]:
    return create_model(name, **{key: (kind | None, None) for key, kind in types.items()})


@_tuning
def book(rng):
    title, author, year = rng.choice(BOOKS)
    text = rng.choice([f"{title} by {author}, {year}.", f"I just read {title}, which {author} published in {year}."])
    model = create_model("Book", title=str, author=str, year=int)
    return Question(f"Extract the book: {text}", strict(model), {"title": title, "author": author, "year": year})


@_held_out
def job_advert(rng):
    title, city, pay = (
        rng.choice(["baker", "welder", "nurse", "pilot"]),
        rng.choice(CITIES),
        rng.randrange(30, 90) * 1000,
    )
    text = f"Wanted in {city}: {title}. We pay {pay} a year. List the details of this job."
    return Question(
        text,
        strict(create_model("Job", title=str, city=str, salary=int)),
        {"title": title, "city": city, "salary": pay},
    )


@_tuning
def car(rng):
    make, colour = rng.choice(["Volvo", "Toyota", "Fiat", "Skoda"]), rng.choice(COLOURS)
    text, answer = rng.choice([(f"The car is {colour}.", {}), (f"She drives a {colour} {make}.", {"make": make})])
    model = _optional("Car", make=str, color=str, year=int)
    return Question(f"{text} Extract only what is stated.", _format(model), {"color": colour} | answer)


@_held_out
def pet(rng):
    species, age = rng.choice(["dog", "cat", "rabbit", "parrot"]), rng.randint(2, 12)
    model = _optional("Pet", name=str, species=str, age=int)
    text = f"Record what is known about the pet. My {species} is {age} years old."
    return Question(text, _format(model), {"species": species, "age": age})


@_tuning
def ages(rng):
    ages = {name: rng.randint(20, 70) for name in rng.sample(NAMES, rng.randint(2, 3))}
    text = ", ".join(f"{name} is {age}" for name, age in ages.items())
    return Question(
        f"{text}. Map each name to the age.", _format({"type": "object", "additionalProperties": WHOLE}), ages
    )


@_held_out
def stock(rng):
    stock = {item: rng.randint(2, 40) for item in rng.sample(GOODS, 3)}
    text = "; ".join(f"{item}: {amount} left" for item, amount in stock.items())
    model = create_model("Inventory", stock=dict[str, int])
    return Question(f"Turn this note into an inventory. {text}.", _format(model), {"stock": stock})


@_tuning
def contact(rng):
    name, phone = rng.choice(NAMES), f"555-01{rng.randint(10, 99)}"
    email = f"{name.lower()}@example.org"
    schema = _record(name=TEXT, email=TEXT, phone=TEXT) | {"required": ["name"]}
    text = f"Extract the contact: {name}, phone {phone}, email {email}."
    return Question(text, _format(schema), {"name": name, "email": email, "phone": phone})


@_held_out
def parcel(rng):
    city, weight, name = rng.choice(CITIES), rng.randint(2, 30), rng.choice(NAMES)
    schema = _record(sender=TEXT, destination=TEXT, weight_kg=NUMBER) | {"required": []}
    text = f"A parcel of {weight} kg goes to {city}. The sender is {name}. Give me this as JSON."
    return Question(text, _format(schema), {"sender": name, "destination": city, "weight_kg": weight})


@_tuning
def shape_colour(rng):
    colour, shape = rng.choice(COLOURS), rng.choice(["circle", "square", "star"])
    text = f"The picture shows a {colour} {shape}. What colour is it?"
    return Question(text, _format(_record(colour={"type": "string", "enum": list(COLOURS)})), {"colour": colour})


@_held_out
def sentiment(rng):
    label, text = rng.choice(
        [("positive", "I love this {}, it works perfectly."), ("negative", "This {} broke at once. Awful.")]
    )
    model = create_model("Review", sentiment=Literal["positive", "neutral", "negative"])
    return Question(f"Classify the review: {text.format(rng.choice(GOODS))}", strict(model), {"sentiment": label})


@_tuning
def order(rng):
    lines = [{"item": item, "quantity": rng.randint(2, 9)} for item in rng.sample(GOODS, 2)]
    name, line = rng.choice(NAMES), create_model("Line", item=str, quantity=int)
    text = f"Parse the order. {name} wants " + " and ".join(f"{each['quantity']} x {each['item']}" for each in lines)
    return Question(
        text, strict(create_model("Order", customer=str, lines=list[line])), {"customer": name, "lines": lines}
    )


@_held_out
def resident(rng):
    name, city, street = rng.choice(NAMES), rng.choice(CITIES), rng.choice(["Mill Lane", "Harbour Road", "Oak Street"])
    model = create_model("Resident", name=str, address=create_model("Address", street=str, city=str))
    messages = [{"role": "system", "content": "You extract data."}, _user(f"{name} lives on {street} in {city}.")]
    return Question(messages, _format(model), {"name": name, "address": {"street": street, "city": city}})


@_tuning
def described_keys(rng):
    """Only the descriptions tell what the keys mean."""
    name, city = rng.choice(NAMES), rng.choice(CITIES)
    schema = _record(a=TEXT | {"description": "The city"}, b=TEXT | {"description": "The person's name"})
    return Question(f"{name} has moved to {city}.", _format(schema), {"a": city, "b": name})


@_held_out
def described_trip(rng):
    start, end = rng.sample(CITIES, 2)
    model = create_model(
        "Trip", x=(str, Field(description="Where the trip ends")), y=(str, Field(description="Where it starts"))
    )
    return Question(f"We fly from {start} to {end}.", strict(model), {"x": end, "y": start})


@_tuning
def described_format(rng):
    """Only `json_schema.description` tells what is wanted."""
    name, city = rng.choice(NAMES), rng.choice(CITIES)
    wanted = _format(_record(value=TEXT), description="The city that the text mentions.")
    return Question(f"{name} bought a {rng.choice(GOODS)} in {city}.", wanted, {"value": city})


@_held_out
def described_class(rng):
    name, item = rng.choice(NAMES), rng.choice(GOODS)
    model = create_model("Finding", __doc__="The name of the person who lost something.", result=str)
    return Question(f"Yesterday {name} lost a {item} at the station.", strict(model), {"result": name})


@_tuning
def city_list(rng):
    cities = rng.sample(CITIES, 3)
    text = "List the cities in this text: The tour starts in {}, stops in {} and ends in {}.".format(*cities)
    return Question(text, _format({"type": "array", "items": TEXT}), cities)


@_held_out
def guests(rng):
    names = rng.sample(NAMES, 3)
    text = "{} and {} came to dinner, and {} joined later. Who came?".format(*names)
    return Question(text, strict(create_model("Guests", names=list[str])), {"names": names})


@_tuning
def meeting(rng):
    day, room = datetime.date(2027, rng.randint(1, 12), rng.randint(13, 28)), rng.randint(100, 400)
    model = create_model("Meeting", date=datetime.date, room=int)
    text = f"The meeting is on {day.day} {day:%B %Y} in room {room}. Extract it."
    return Question(text, _format(model), {"date": day.isoformat(), "room": room})


@_held_out
def product(rng):
    item, price, in_stock = rng.choice(GOODS), rng.randint(3, 60) + 0.5, rng.random() < 0.5
    schema = _record(name=TEXT, price=NUMBER | {"minimum": 0}, in_stock=FLAG) | {"additionalProperties": False}
    text = f"The {item} costs ${price:.2f} and is {'in stock' if in_stock else 'sold out'}. Extract the product."
    wanted = _format({"$schema": "http://json-schema.org/draft-07/schema#"} | schema)
    return Question(text, wanted, {"name": item, "price": price, "in_stock": in_stock})


@_tuning
def keyword_keys(rng):
    """The keys are words of JSON Schema."""
    kind, title = (
        rng.choice(["bug", "feature"]),
        rng.choice(["Export to PDF", "Dark theme", "Login page", "Search box"]),
    )
    model = create_model("Ticket", type=Literal["bug", "feature"], title=str)
    return Question(f'File a {kind} ticket called "{title}".', _format(model), {"type": kind, "title": title})


@_held_out
def typed_item(rng):
    kind, (title, _, year) = rng.choice(["novel", "film"]), rng.choice(BOOKS)
    schema = {"title": "Work"} | _record(title=TEXT, type=TEXT, year=WHOLE)
    text = f'Catalogue this: the {kind} "{title}" from {year}.'
    return Question(text, _format(schema), {"title": title, "type": kind, "year": year})


@_tuning
def follow_up(rng):
    """The question is the second of a conversation."""
    (first, second), (before, now) = rng.sample(NAMES, 2), rng.sample(range(20, 70), 2)
    earlier = {"role": "assistant", "content": json.dumps({"name": first, "age": before})}
    messages = [_user(f"Extract the person: {first} is {before}."), earlier, _user(f"And {second}, who turned {now}?")]
    return Question(messages, strict(create_model("Person", name=str, age=int)), {"name": second, "age": now})


@_held_out
def after_small_talk(rng):
    city, degrees = rng.choice(CITIES), rng.randint(3, 35)
    earlier = {"role": "assistant", "content": f"It is {degrees} degrees in {city} today."}
    messages = [_user(f"How warm is it in {city}?"), earlier, _user("Give me that as data.")]
    return Question(messages, _format(_record(city=TEXT, degrees=WHOLE)), {"city": city, "degrees": degrees})


@_tuning
def wide_profile(rng):
    """Many optional keys, stated in another order than the schema's."""
    facts = {"name": rng.choice(NAMES), "age": rng.randint(20, 70), "city": rng.choice(CITIES), "job": "teacher"}
    facts |= {"language": "Spanish", "hobby": "chess", "pet": "cat", "car": "Volvo", "children": rng.randint(2, 4)}
    schema = {"type": "object", "properties": {k: WHOLE if isinstance(v, int) else TEXT for k, v in facts.items()}}
    text = "; ".join(f"{key} {value}" for key, value in rng.sample(list(facts.items()), len(facts)))
    return Question(f"Make a profile from these notes: {text}.", _format(schema), facts)


@_held_out
def arithmetic(rng):
    first, second = rng.randint(2, 9), rng.randint(2, 9)
    return Question(f"What is {first} plus {second}?", _format(_record(answer=WHOLE)), {"answer": first + second})
