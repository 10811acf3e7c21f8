"""The gateway under Python's profiler, from when it starts to serve.

python -m bench.speed.profiled FOLDER serve ...
"""

import cProfile
import os
import sys
from pathlib import Path

from proxy import cli, server

if __name__ == "__main__":
    folder, serve = Path(sys.argv.pop(1)), server._serve

    async def profiled(*arguments) -> None:
        with cProfile.Profile() as profile:
            try:
                await serve(*arguments)
            finally:
                profile.dump_stats(folder / str(os.getpid()))

    server._serve = profiled
    cli.main()
