"""An inferred dialect as a dialect file. The gateway loads that file too, so what is printed is what is used."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import yaml

from proxy.core.turn import Json
from proxy.parse.dialects import Dialect, load
from proxy.prompt.words import TAG

NAME = "inferred"

_LAST_RANK = -4  # below `plain`, for a dialect that no word of its template tells from others
_TOKENS = re.compile(rf"(?=(<\|[^<>\s]+\|>\n+|｜[^<>｜\s]+｜(?!>)|(?=\[){TAG}))")
_CONSTANT = re.compile(r"""\bset\s+\w+\s*=\s*(['"])([^'"\s\w][^'"\s]{2,40}[^'"\s\w])\1""")


class _Dumper(yaml.SafeDumper):
    """A dumper that writes markup as shipped files have it: on one line, with its white space in sight."""

    def represent_str(self, data: str) -> yaml.ScalarNode:
        quote = "'" if '"' in data and data.isprintable() else '"'
        style = None if data.isidentifier() else quote
        return self.represent_scalar("tag:yaml.org,2002:str", data, style)

    def represent_list(self, data: Any) -> yaml.SequenceNode:
        return self.represent_sequence("tag:yaml.org,2002:seq", data, flow_style=True)


_Dumper.add_representer(str, _Dumper.represent_str)
_Dumper.add_representer(list, _Dumper.represent_list)


@lru_cache(maxsize=64)
def loaded(file: str) -> Dialect:
    """Return the dialect in the text of a file: the same one each time, as caches know it by identity."""
    return load(NAME, file.encode())


def as_file(document: Json, template: str) -> str:
    """Return the text of the dialect file, with how to detect `template` and what to preserve. Raises `SetupError`."""
    document = {key: value for key, value in document.items() if value}
    own = {key: value for key, value in document.items() if key not in ("siblings", "end")}
    tokens = loaded(_dumped({"detect": {}} | own)).tokens
    telling = [token for token in tokens if len(token) > 3 and token in template]

    # A backend passes over whatever is not one token, so every part of the markup that may be one is named.
    markup = "\0".join(_texts_in(own))
    constants = (text for _, text in _CONSTANT.findall(template) if text in markup)
    preserve = [token for token in dict.fromkeys([*_TOKENS.findall(markup), *constants]) if token not in tokens]
    detect = {"all": telling} if telling else {"rank": _LAST_RANK}
    return _dumped({"detect": detect} | document | ({"preserve": preserve} if preserve else {}))


def _dumped(document: Json) -> str:
    return yaml.dump(document, Dumper=_Dumper, allow_unicode=True, sort_keys=False, width=1 << 20)


def _texts_in(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _texts_in(each)
