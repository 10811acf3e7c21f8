"""Entries of the Berkeley Function Calling Leaderboard, scored by its own checkers.

The data and the checkers are those of the package bfcl-eval (Apache-2.0), by the Gorilla project at UC Berkeley.
"""

import json
import keyword
import random
import subprocess
import sys
from collections.abc import Iterator
from functools import cache, partial
from importlib import import_module
from itertools import count
from types import SimpleNamespace

from bench.weights.entries import Ask, Entry
from tests.support.tools import ROOT

CATEGORIES = {
    "simple": "simple_python",
    "multiple": "multiple",
    "parallel": "parallel",
    "irrelevance": "irrelevance",
    "multi-turn": "multi_turn_base",
}

_PACKAGES = ("bfcl-eval==2026.3.23", "mpmath==1.3.0")  # without their dependencies, which are the SDKs of cloud models
_FOLDER = ROOT / ".tools" / "bfcl"
_runs = count()  # BFCL keeps the state of a simulated API for ever, under the name of its run


def entries(category: str) -> Iterator[Entry]:
    """Yield a category's entries in a fixed random order. Every other one is held out."""
    file = f"BFCL_v4_{CATEGORIES[category]}.json"
    questions = _data(file)
    truths = [] if category == "irrelevance" else _data(f"possible_answer/{file}")
    truth_of = {each["id"]: each["ground_truth"] for each in truths}
    random.Random(0).shuffle(questions)
    play = _several_turns if category == "multi-turn" else partial(_one_turn, category)
    for position, question in enumerate(questions):
        yield Entry(question["id"], position % 2 == 1, partial(play, question, truth_of.get(question["id"])))


def _one_turn(category: str, question: dict, truth: list[dict] | None, ask: Ask) -> bool:
    functions = [each | {"name": _without_dots(each["name"])} for each in question["function"]]
    calls = _calls_in(ask(messages=question["question"][0], tools=list(map(_as_tool, functions))))
    if truth is None:
        return not calls
    truth = [{_without_dots(name): values for name, values in call.items()} for call in truth]
    made = [{name: arguments} for name, arguments in calls]
    python = _module("constants.enums").Language.PYTHON
    return _module("eval_checker.ast_eval.ast_checker").ast_checker(functions, made, truth, python, category, "")[
        "valid"
    ]


def _several_turns(question: dict, truth: list[list[str]], ask: Ask) -> bool:
    """Play the user's turns against BFCL's simulated APIs, as far as the first turn that ends wrong."""
    files = _module("constants.executable_backend_config").MULTI_TURN_FUNC_DOC_FILE_MAPPING
    functions = [each for api in question["involved_classes"] for each in _data(f"multi_turn_func_doc/{files[api]}")]
    tools, names = list(map(_as_tool, functions)), {each["name"] for each in functions}
    execute = partial(
        _module("eval_checker.multi_turn_eval.multi_turn_utils").execute_multi_turn_func_call,
        initial_config=question["initial_config"],
        involved_classes=question["involved_classes"],
        model_name=f"run{next(_runs)}",
        test_entry_id=question["id"],
    )
    check = _module("eval_checker.multi_turn_eval.multi_turn_checker").multi_turn_checker
    messages, turns = [], []
    for said in question["question"]:
        messages += said
        turns.append(steps := [])
        while calls := _calls_in(reply := ask(messages=messages, tools=tools)):
            steps.append([_as_python(name, arguments, names) for name, arguments in calls])
            if len(steps) > _module("constants.default_prompts").MAXIMUM_STEP_LIMIT:
                return False
            results = zip(reply["tool_calls"], execute(steps[-1])[0], strict=True)
            messages += [reply, *({"role": "tool", "tool_call_id": c["id"], "content": text} for c, text in results)]
        messages.append({"role": "assistant", "content": reply["content"] or ""})
        if not check(turns, truth[: len(turns)], question, "", f"run{next(_runs)}")["valid"]:
            return False
    return True


def _calls_in(message: dict) -> list[tuple[str, dict]]:
    """Return each call's name and arguments. As in BFCL, a reply whose arguments cannot be read has no calls."""
    functions = [call["function"] for call in message.get("tool_calls") or ()]
    try:
        return [(each["name"], dict(json.loads(each["arguments"]))) for each in functions]
    except (ValueError, TypeError):
        return []


def _as_python(name: str, arguments: dict, declared: set[str]) -> str:
    """Spell a call for BFCL, which evaluates it. Nothing that the model wrote gets there as code."""
    if name not in declared or not all(key.isidentifier() and not keyword.iskeyword(key) for key in arguments):
        return "unknown_function()"
    return f"{name}({', '.join(f'{key}={value!r}' for key, value in arguments.items())})"


def _as_tool(function: dict) -> dict:
    described = {"name": function["name"], "description": function["description"]}
    return {"type": "function", "function": described | {"parameters": _as_json_schema(function["parameters"])}}


def _as_json_schema(schema: dict) -> dict:
    """Replace BFCL's names for types, such as `dict` and `float`."""
    converted = schema | {
        "type": _module("constants.type_mappings").GORILLA_TO_OPENAPI.get(schema.get("type"), "string")
    }
    if "properties" in schema:
        converted["properties"] = {key: _as_json_schema(each) for key, each in schema["properties"].items()}
    return converted | ({"items": _as_json_schema(schema["items"])} if "items" in schema else {})


def _without_dots(name: str) -> str:
    return name.replace(".", "_")  # OpenAI's API allows none in a tool's name


def _data(name: str) -> list[dict]:
    _install()
    return list(map(json.loads, (_FOLDER / "bfcl_eval" / "data" / name).read_bytes().splitlines()))


def _module(name: str):
    _install()
    return import_module(f"bfcl_eval.{name}")


@cache
def _install() -> None:
    if not _FOLDER.exists():
        print("Downloading BFCL.", file=sys.stderr)
        subprocess.run(
            [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "-t", _FOLDER, *_PACKAGES], check=True
        )
    sys.path.append(str(_FOLDER))
    # The checker imports this table, and with it every cloud SDK. It reads it only for names with dots.
    sys.modules["bfcl_eval.constants.model_config"] = SimpleNamespace(MODEL_CONFIG_MAPPING={})
