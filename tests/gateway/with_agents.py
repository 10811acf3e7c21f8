"""The four real agents, started by `launch`, on a task larger than their context. `make test-agents` runs this."""

import os
import subprocess
import sys

import pytest

from tests.support import tools
from tests.support.long_task import CONTEXT, DONE, STEPS, text_of
from tests.support.servers import command, gateway, serving

PROGRAMS = tools.ROOT / ".tools" / "agents" / "node_modules" / ".bin"
TASK = "Write the twelve files."
ARGUMENTS = {
    "claude": ["--print", TASK, "--allowedTools", "Bash", "--permission-mode", "acceptEdits"],
    "codex": ["exec", "--skip-git-repo-check", "--sandbox", "workspace-write", TASK],
    "opencode": ["run", TASK],
    "pi": ["--print", TASK],
}
OFFLINE = dict.fromkeys(
    (
        *("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "PI_OFFLINE", "DO_NOT_TRACK"),
        *("OPENCODE_DISABLE_MODELS_FETCH", "OPENCODE_DISABLE_AUTOUPDATE", "OPENCODE_DISABLE_DEFAULT_PLUGINS"),
    ),
    "1",
)


@pytest.mark.parametrize("tokens", [4000, 7400])
@pytest.mark.parametrize("agent", ARGUMENTS)
def test_an_agent_finishes_a_task_that_is_larger_than_its_context(agent, tokens, tmp_path):
    """The larger step is more than Codex keeps free, so that its context fills in the middle of an answer."""
    home, work = tmp_path / "home", tmp_path / "work"
    home.mkdir()
    work.mkdir()
    variables = OFFLINE | {"HOME": str(home), "PATH": f"{PROGRAMS}:{os.environ['PATH']}", "TRUESTREAM_KEY": "a-key"}
    with (
        serving([sys.executable, "-m", "tests.support.long_task", work, tokens], cwd=tools.ROOT) as model,
        gateway("--backend", model.url, "--api-keys", "a-key") as server,
    ):
        arguments = ("launch", agent, "--url", server.url, "--", *ARGUMENTS[agent])
        ended = command(*arguments, env=variables, cwd=work, stdin=subprocess.DEVNULL)
        counts = model.json("/counts")
    print(agent, counts)
    assert (ended.returncode, DONE in ended.stdout) == (0, True), (counts, ended.stdout[-600:], ended.stderr[-600:])
    assert [(work / f"step-{step}").read_text().strip() for step in range(STEPS)] == [
        text_of(step, tokens) for step in range(STEPS)
    ]
    assert counts["written"] > CONTEXT
    assert counts["summaries"] > 0
    assert counts["cut"] > 0 or (agent, tokens) != ("codex", 7400)
