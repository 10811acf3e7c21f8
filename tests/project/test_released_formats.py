"""What users have stored with an earlier release still loads, whole.

Each folder of cases/released is named after a release's commit, and is never edited. That release wrote the recordings,
the values beside each settings file, and the answers in dialect-samples.json. The dialect files are those of its own
that between them use every key.
"""

import json

import msgspec
import pytest
import yaml

from proxy.api.recording.format import encoded, load
from proxy.commands.replay.rerun import obstacle_to, run_again
from proxy.core.events import Content, Reasoning
from proxy.parse.dialects import catalog, shipped
from proxy.parse.dialects.markup import Marker, Pattern
from proxy.runtime.settings.loading import load_settings
from tests.support import tools
from tests.support.parsing import calls_in, parse

RELEASED = tools.ROOT / "tests" / "cases" / "released"


def each_file(pattern):
    files = sorted(RELEASED.glob(f"*/{pattern}"))
    assert files, pattern
    return pytest.mark.parametrize("file", files, ids=lambda file: f"{file.parents[1].name}-{file.stem}")


def read(file):
    return json.loads(file.read_bytes())


def limited_to(stored, loaded):
    """`loaded` without the keys that `stored` lacks, since a later release may add some."""
    if stored and isinstance(stored, dict) and isinstance(loaded, dict):
        return {key: limited_to(stored[key], value) for key, value in loaded.items() if key in stored}
    if isinstance(stored, list) and isinstance(loaded, list) and len(stored) == len(loaded):
        return list(map(limited_to, stored, loaded))
    return loaded


@each_file("recordings/*.json")
def test_a_recording_loads_with_every_field(file):
    stored = read(file)
    assert limited_to(stored, json.loads(encoded(load(file)))) == stored


@each_file("recordings/*.json")
async def test_a_recording_runs_again_to_the_same_answer(file):
    recording = load(file)
    assert obstacle_to(recording) is None
    again = await run_again(recording)
    assert again.got.matches(recording.expect or recording.got), again.got
    assert (again.repairs, len(again.rejections)) == (recording.repairs, len(recording.rejections))
    assert [each.path for each in again.exchanges] == [each.path for each in recording.exchanges]


@each_file("settings/*.yaml")
def test_a_settings_file_loads_with_each_value(file):
    values = read(file.with_suffix(".json"))
    settings = load_settings(file, {"SMALL_KEY": "small-key"}, {})
    assert limited_to(values, json.loads(msgspec.json.encode(settings))) == values


def assert_holds(loaded, written):
    if isinstance(loaded, Marker):
        spellings = written if isinstance(written, list) else [written]
        assert (loaded.text, loaded.words) == (spellings[0], tuple(each.strip() for each in spellings))
    elif isinstance(loaded, Pattern):
        assert loaded.text == written
    elif isinstance(loaded, msgspec.Struct) and isinstance(written, str):
        assert loaded is shipped()[written].calls
    elif isinstance(loaded, msgspec.Struct):
        attributes = {field.encode_name: field.name for field in msgspec.structs.fields(loaded)}
        for key, value in written.items():
            assert_holds(getattr(loaded, attributes[key]), value)
    elif isinstance(loaded, tuple):
        for pair in zip(loaded, written, strict=True):
            assert_holds(*pair)
    else:
        assert (json.dumps(loaded) if isinstance(loaded, int) else loaded) == written


@each_file("dialects/*.yaml")
def test_a_dialect_file_loads_with_each_value_and_parses_its_sample(file):
    dialect = catalog(file.parent)[file.stem]
    assert dialect is not shipped().get(file.stem)
    assert_holds(dialect, yaml.load(file.read_bytes(), yaml.BaseLoader))

    sample = read(file.parents[1] / "dialect-samples.json")[file.stem]
    events = parse(dialect, sample["text"])
    said = ["".join(event.text for event in events if isinstance(event, kind)) for kind in (Reasoning, Content)]
    assert said == [sample["reasoning"], sample["content"]]
    assert list(map(list, calls_in(events))) == sample["calls"]
