"""A class's name is enough to find it."""

import ast
from collections import defaultdict

from tests.support.tools import ROOT


def test_no_public_class_name_exists_twice():
    places = defaultdict(list)
    for file in sorted((ROOT / "proxy").rglob("*.py")):
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.ClassDef) and not node.name.startswith("_"):
                places[node.name].append(f"{file.relative_to(ROOT)}:{node.lineno}")
    assert "Turn" in places
    assert {name: found for name, found in places.items() if len(found) > 1} == {}
