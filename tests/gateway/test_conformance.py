"""The faults that the project exists to fix, on every build and on the built-in engine."""

import pytest

from tests.support import tools
from tests.support.cases import TEMPLATES, staged
from tests.support.chat import ask
from tests.support.servers import gateway_for


@pytest.mark.parametrize("template", TEMPLATES)
@pytest.mark.parametrize("engine", [*tools.BUILDS, *tools.COMPILED, "built-in"])
def test_the_client_gets_what_the_model_wrote(engine, template, tmp_path):
    cases = staged(template, tmp_path / "m.gguf")
    with gateway_for(tmp_path / "m.gguf", engine) as server:
        for name, request, answer in cases:
            assert ask(server, **request) == answer, name
