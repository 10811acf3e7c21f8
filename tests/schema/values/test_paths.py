"""Replacing values in JSON text."""

import json

from hypothesis import given
from hypothesis import strategies as st

from proxy.schema.values.paths import MISSING, value_at, with_values

VALUES = st.recursive(
    st.none() | st.integers() | st.text('a"}],\\ '),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text('a"}: ', max_size=2), inner, max_size=3),
)


@given(VALUES, st.sampled_from([None, 0, 2]), st.data())
def test_one_value_changes_and_the_text_before_it_does_not(value, indent, data):
    path, part, text = (), value, json.dumps(value, indent=indent)
    while isinstance(part, dict | list) and part and data.draw(st.booleans()):
        path += (data.draw(st.sampled_from(list(part) if isinstance(part, dict) else range(len(part)))),)
        part = part[path[-1]]
    changed = with_values(text, {path: "new"})
    assert value_at(json.loads(changed), path) == "new"
    assert json.loads(with_values(changed, {path: part})) == value
    assert text.startswith(changed.partition('"new"')[0])


def test_of_a_repeated_key_the_last_counts():
    assert with_values('{"a": 1, "a": [2]}', {("a", 0): 3}) == '{"a": 1, "a": [3]}'


def test_a_missing_key_is_added_after_the_last_member():
    assert with_values('{"a": { }, "b": 1 }', {("a", "c"): 2, ("d",): 3}) == '{"a": {"c": 2 }, "b": 1, "d": 3 }'
    assert value_at({"a": [1]}, ("a", 1)) is value_at({"a": [1]}, ("a", 0, "b")) is MISSING
