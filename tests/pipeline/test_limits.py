"""A limit guides a value that is the model's to choose, and never turns a stated one into another."""

import asyncio
import json

import pytest

from tests.support import tools
from tests.support.canned import CHAT, Reply, call, calling, error_of, outcome, raw, stream
from tests.support.chat import ask, request_for, tool, user
from tests.support.families import spelled
from tests.support.grammars import schema_format
from tests.support.servers import gateway_for, scripted

TEXT, WHOLE = {"type": "string"}, {"type": "integer"}
ADULT = WHOLE | {"minimum": 18}
MOODS = TEXT | {"enum": ["pos", "neg"]}

# The question, the schema of `v`, what the model writes, and what the error names beside the path.
UNFIT = {
    "minimum": ("Tim is 16 years old.", ADULT, 16, "16 is less than the minimum of 18"),
    "in words": ("Tim is sixteen.", ADULT, 16, "16 is less"),
    "sum": ("Add 70 and 17.", WHOLE | {"maximum": 10}, 87, "87 is greater than the maximum of 10"),
    "unit": ("Wait 3 hours.", WHOLE | {"maximum": 90}, 180, "180"),
    "sign": ("It is 18 below zero.", WHOLE | {"minimum": 0}, -18, "-18"),
    "fraction": ("Take 2.5 tablets.", WHOLE, 2.5, '2.5 is not of type "integer"'),
    "enum": ("It is in polish.", TEXT | {"enum": ["A", "B", "C", "English"]}, "Polish", '["A","B","C","English"]'),
    "const": ("It is in euros.", {"const": "dollars"}, "euros", '"dollars"'),
    "code": ("It is in Poland.", TEXT | {"enum": ["DE", "FR"]}, "PL", '"PL"'),
    "pattern": ("The code is 831.", TEXT | {"pattern": r"^\d{4}$"}, "831", '"831" does not match'),
    "length": ("Ms Featherstonehaugh", TEXT | {"maxLength": 8}, "Featherstone", "longer than 8"),
    "items": ("Al, Bo and Cy", {"type": "array", "maxItems": 2}, ["Al", "Bo", "Cy"], "more than 2"),
    "nullable": ("Tim is 16.", {"anyOf": [ADULT, {"type": "null"}]}, 16, "minimum of 18"),
}


def record(**properties):
    return {"type": "object", "properties": properties, "required": list(properties)}


def strict(**properties):
    declared = tool("f", **properties)
    declared["function"]["strict"] = True
    return declared


def saying(value):
    """A character at a time, so that no value arrives whole."""
    return raw(*json.dumps(value))


def calling_f(*arguments):
    return raw(*spelled("hermes", *(("f", each) for each in arguments)).strip())


@pytest.mark.parametrize("streamed", [False, True])
class TestStreamedOrWhole:
    @pytest.mark.parametrize(("question", "schema", "value", "named"), UNFIT.values(), ids=UNFIT)
    async def test_a_stated_value_is_refused_under_a_guarantee_and_else_delivered(
        self, raw_before, streamed, question, schema, value, named
    ):
        ways = [
            (saying({"v": value}), schema_format(record(v=schema))),
            (calling_f({"v": value}), {"tools": [strict(v=schema)]}),
            (calling_f({"v": value}), {"tools": [tool("f", v=schema)], "tool_choice": "required"}),
        ]
        for reply, fields in ways:
            client = await raw_before(reply)
            error, before = await error_of(client, question, streamed, **fields)
            assert ("at $.v: " in error["message"], named in error["message"]) == (True, True), error
            assert (before in ("", '{"v": '), len(client.received)) == (True, 1)
        answer, repairs = await outcome(client, question, streamed, tools=[tool("f", v=schema)])
        assert (answer.calls, repairs, len(client.received)) == ([("f", {"v": value})], set(), 2)

    async def test_no_retry_replaces_it_either(self, raw_before, streamed):
        client = await raw_before(saying({"age": 16}), saying({"age": 18, "name": "Tim"}), grammar=False)
        error, _ = await error_of(client, "Tim is 16.", streamed, **schema_format(record(age=ADULT, name=TEXT)))
        assert ("16 is less" in error["message"], len(client.received)) == (True, 1)

    async def test_a_healthy_answer_is_unchanged_and_takes_one_request(self, raw_before, streamed):
        text = '{ "age" :19,\n"plate": "KX-4821", "mood":"neg", "price": 3.0 }'
        schema = record(age=ADULT, plate=TEXT | {"pattern": r"^\w+-\d+$"}, mood=MOODS, price={"type": "number"})
        client = await raw_before(raw(*text))
        answer, repairs = await outcome(client, "Tim is 19.", streamed, **schema_format(schema))
        assert (answer.content, repairs, len(client.received)) == (text, set(), 1)

    async def test_a_misspelt_value_is_respelt_and_nothing_else_changes(self, raw_before, streamed):
        text = '{"big" : 123456789012345678901234567890.10,\n "plate": %s, "seats": [%s, 2], "more": "é"}'
        schema = record(big={}, plate=TEXT | {"pattern": r"^[A-Z]{2}-\d{4}$"}, seats={"items": WHOLE}, more=TEXT)
        client = await raw_before(raw(*text % ('"kx 4821"', "4.0")))
        answer, repairs = await outcome(client, "It is kx 4821.", streamed, **schema_format(schema))
        assert (answer.content, repairs, len(client.received)) == (text % ('"KX-4821"', "4"), {"respelt_value"}, 1)

    async def test_the_model_chooses_among_several_spellings(self, raw_before, streamed):
        wanted = schema_format(record(day=TEXT | {"pattern": r"^\d\d/\d\d/\d{4}$"}))
        client = await raw_before(saying({"day": "1990-07-23"}), saying({"day": "23/07/1990"}))
        answer, repairs = await outcome(client, "Born 1990-07-23.", streamed, **wanted)
        assert (answer.content, repairs) == ('{"day": "23/07/1990"}', {"respelt_value"})
        client = await raw_before(saying({"day": "1990-07-23"}), saying({"day": "19/07/1990"}))
        assert '"1990-07-23"' in (await error_of(client, "Born 1990-07-23.", streamed, **wanted))[0]["message"]

    async def test_an_own_choice_is_made_again_from_the_same_prompt(self, raw_before, streamed):
        client = await raw_before(saying({"why": "Cold.", "mood": "bad"}), saying({"why": "Other.", "mood": "neg"}))
        answer, repairs = await outcome(client, "Cold soup.", streamed, **schema_format(record(why=TEXT, mood=MOODS)))
        assert (answer.content, repairs) == ('{"why": "Cold.", "mood": "neg"}', {"guided_value"})
        first, second = client.received
        assert first["prompt"] == second["prompt"]
        assert ["neg" in each["grammar"] and "Cold." in each["grammar"] for each in (first, second)] == [False, True]

    async def test_but_not_into_a_distortion_of_what_is_stated(self, raw_before, streamed):
        client = await raw_before(saying({"v": "dddd"}), saying({"v": "8310"}))
        wanted = schema_format(record(v=TEXT | {"pattern": r"^\d{4}$"}))
        assert (await error_of(client, "The code is 831.", streamed, **wanted))[0]["code"] == "invalid_answer"
        assert len(client.received) == 2

    async def test_each_of_several_calls_keeps_its_place(self, raw_before, streamed):
        client = await raw_before(calling_f({"v": "pos"}, {"v": "bad"}, {"v": "pos"}), calling_f({"v": "neg"}))
        answer, _ = await outcome(client, "Judge them.", streamed, tools=[tool("f", v=MOODS)])
        assert answer.calls == [("f", {"v": each}) for each in ("pos", "neg", "pos")]
        assert client.received[1]["prompt"].count('{"v": "pos"}') == 1

    async def test_a_call_that_is_not_strict_stays_as_written_if_the_question_fails(self, raw_before, streamed):
        client = await raw_before(calling_f({"v": "bad"}), Reply((b"",), 500))
        assert (await outcome(client, "Judge.", streamed, tools=[tool("f", v=MOODS)]))[0].calls == [("f", {"v": "bad"})]

    async def test_a_value_is_not_taken_from_another_item(self, raw_before, streamed):
        first, second = [{"n": "a", "v": "bad"}, {"n": "b", "v": "pos"}], [{"n": "b", "v": "pos"}]
        client = await raw_before(saying(first), saying(second), retries=0)
        wanted = schema_format({"type": "array", "items": record(n=TEXT, v=MOODS)})
        assert "$[0].v" in (await error_of(client, "Judge them.", streamed, **wanted))[0]["message"]

    async def test_a_live_call_is_respelt_after_its_long_text(self, raw_before, streamed):
        text = 'A "long" text,\nwith a \\ in it.'
        client = await raw_before(calling_f({"text": text, "v": "NEG", "more": text}), call_hold_bytes=0)
        answer, _ = await outcome(client, "Hi", streamed, tools=[strict(text=TEXT, v=MOODS, more=TEXT)])
        assert answer.calls == [("f", {"text": text, "v": "neg", "more": text})]

    async def test_the_token_limit_releases_what_is_held(self, raw_before, streamed):
        client = await raw_before(raw(*'{"age": 1', stop_type="limit"))
        answer, _ = await outcome(client, "Tim is 16.", streamed, **schema_format(record(age=ADULT)))
        assert (answer.content, answer.finish) == ('{"age": 1', "length")


@pytest.mark.parametrize("is_call", [False, True])
async def test_in_a_stream_only_a_limited_value_waits(raw_before, is_call):
    steps = [('{"a": "Once', "Once"), (' upon", "age": 1', 'age\\": '), ('9, "b": "a time', "a time")]
    gates, form = [asyncio.Event() for _ in steps], record(a=TEXT, age=ADULT, b=TEXT)
    pieces = [piece for (text, _), gate in zip(steps, gates, strict=True) for piece in (text, gate)]
    opener, closer = ('<tool_call>\n{"name": "f", "arguments": ', "}\n</tool_call>") if is_call else ("", "")
    client = await raw_before(raw(opener, *pieces, '"}', closer), call_hold_bytes=0)
    fields = {"tools": [strict(**form["properties"])]} if is_call else schema_format(form)
    response, seen = await client.post(CHAT, json=request_for("Hi", stream=True, **fields)), []
    async with asyncio.timeout(30):
        for (_, awaited), gate in zip(steps, gates, strict=True):
            seen.append(
                (await response.content.readuntil(awaited.encode()) + await response.content.readline()).decode()
            )
            gate.set()
    assert 'age\\": 1' not in seen[1]
    assert "[DONE]" in await response.text()


class TestOnTheRelayPath:
    async def test_the_backend_gets_the_limits_only_as_words_until_a_value_is_the_models_to_choose(self, canned):
        client = await canned(stream('{"mood": "bad", "n": 20}'), stream('{"mood": "neg", "n": 20}'))
        answer, _ = await outcome(client, "Cold soup.", **schema_format(record(mood=MOODS, n=ADULT)))
        first, second = (each["response_format"]["json_schema"]["schema"]["properties"] for each in client.received)
        assert answer.content == '{"mood": "neg", "n": 20}'
        assert first["n"] == {"type": "number", "description": '(minimum: 18, type: "integer")'}
        assert second == {"mood": MOODS, "n": {"const": 20}}

    async def test_so_do_its_tools(self, canned):
        client = await canned(stream(calling(call("f", '{"v": 16}', id="a")), finish="tool_calls"))
        error, _ = await error_of(client, "Tim is 16.", tools=[strict(v=ADULT)])
        (sent,) = client.received
        assert "16 is less" in error["message"]
        assert sent["tools"][0]["function"]["parameters"]["properties"]["v"].keys() == {"type", "description"}

    async def test_one_setting_sends_them_as_they_are(self, canned):
        client = await canned(stream('{"age": 18}'), force_limits=True)
        await outcome(client, "Tim is 16.", **schema_format(record(age=ADULT)))
        assert client.received[0]["response_format"]["json_schema"]["schema"] == record(age=ADULT)


async def test_under_strict_tools_a_schema_that_cannot_be_compiled_is_refused(raw_before):
    client = await raw_before(raw("Hi"), strict_tools=True)
    error, _ = await error_of(client, tools=[tool("f", v={"type": "text"})])
    assert (error["code"], client.received) == ("invalid_schema", [])


@pytest.mark.parametrize("flags", [(), ("--relay", "always"), ("--force-limits",)], ids=["raw", "relay", "forced"])
def test_a_real_grammar_bends_no_stated_value_unless_it_is_told_to(flags, tmp_path):
    scripts = {
        "answer": '{"v": 25000}',
        "call": spelled("hermes", ("f", {"v": 25000})).strip(),
        "label": '{"v": "posh"}',
    }
    cues, amount = scripted(tmp_path / "m.gguf", tools.template(tools.QWEN25), scripts), WHOLE | {"maximum": 10000}
    with gateway_for(tmp_path / "m.gguf", tools.NEWEST, *flags) as server:
        for script, fields in (("answer", schema_format(record(v=amount))), ("call", {"tools": [strict(v=amount)]})):
            request = request_for(user(f"Send 25000. {cues[script]}"), max_tokens=60, **fields)
            status, body = server.call(CHAT, request)
            assert (status, "25000" in body) == ((200, False) if "--force-limits" in flags else (422, True)), body
        label = ask(server, cues["label"], **schema_format(record(v=MOODS), strict=True))
        assert json.loads(label.content)["v"] in MOODS["enum"]
