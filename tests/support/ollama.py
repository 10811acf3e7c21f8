"""A real Ollama on loopback, with a home of its own."""

import os
import subprocess
from contextlib import contextmanager

from tests.support import tools
from tests.support.servers import serving

PROGRAM = tools.ROOT / ".tools" / "ollama" / "bin" / "ollama"


@contextmanager
def ollama(home):
    """The server has `create(name, *files, template=None, **parameters)`."""
    tools.require(PROGRAM.exists(), "Ollama")
    port = tools.free_port()
    env = {"HOME": str(home), "OLLAMA_HOST": f"127.0.0.1:{port}", "OLLAMA_NO_CLOUD": "1", "OLLAMA_FLASH_ATTENTION": "0"}

    def create(name, *files, template=None, **parameters):
        lines = [f"FROM {file}" for file in files] + [f'TEMPLATE """{template}"""'] * bool(template)
        usual = {"num_ctx": 2048, "num_thread": 1, "repeat_penalty": 1}
        lines += (f"PARAMETER {key} {value}" for key, value in (usual | parameters).items())
        (recipe := home / "Modelfile").write_text("\n".join(lines))
        subprocess.run([PROGRAM, "create", name, "-f", recipe], env=os.environ | env, capture_output=True, check=True)

    with serving([PROGRAM, "serve"], port, "/api/version", env=env, takes_port=False) as server:
        server.create = create
        yield server
