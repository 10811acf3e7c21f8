"""The gateway under Python's profiler, from when it serves. Its workers' jobs run in place, so that they are seen.

python -m bench.speed.profiled FOLDER serve ...
"""

import cProfile
import os
import sys
from pathlib import Path

from proxy.commands import cli
from proxy.routing import Pool
from proxy.runtime.offload import workers

if __name__ == "__main__":
    folder, watch = Path(sys.argv.pop(1)), Pool.watch

    async def profiled(pool: Pool) -> None:
        with cProfile.Profile() as profile:
            try:
                await watch(pool)
            finally:
                profile.dump_stats(folder / str(os.getpid()))

    async def in_place(call, _: float):
        return call()

    Pool.watch, workers.run = profiled, in_place
    cli.main()
