"""What `pytest --quick` leaves out, and that the whole run does not."""

import os
import subprocess
import sys

from tests.support.tools import ROOT

SAMPLES = """
import os, subprocess, sys
from huggingface_hub import snapshot_download
from proxy.runtime.offload import workers
from tests.support import tools

async def test_worker():
    assert await workers.run(os.getpid, 60) != os.getpid()

def test_process():
    assert subprocess.call([sys.executable, "-c", ""]) == 0

def test_program():
    tools.require(False, "a program")

def test_template():
    tools.template("absent.jinja")

def test_weights():
    snapshot_download("o/m", local_files_only=True)
"""


def outcomes(folder, *flags):
    (folder / "test_samples.py").write_text(SAMPLES)
    pytest = [sys.executable, "-m", "pytest", "-c", "pyproject.toml", "-p", "tests.conftest", "-p", "no:cacheprovider"]
    options = {"cwd": ROOT, "env": os.environ | {"CI": "true"}, "capture_output": True, "text": True, "timeout": 300}
    lines = subprocess.run([*pytest, "-v", *flags, folder], **options).stdout.splitlines()
    rows = (line.partition("::test_")[2].rpartition("[")[0].split() for line in lines if line.endswith("%]"))
    return {name: " ".join(words[:2]) for name, *words in rows}


def test_the_quick_run_leaves_out_processes_programs_and_weights(tmp_path):
    left_out = dict.fromkeys(("process", "program", "weights"), "LEFT OUT")
    assert outcomes(tmp_path, "--quick") == {"worker": "PASSED", "template": "FAILED"} | left_out


def test_the_whole_run_leaves_out_nothing_and_under_ci_fails_for_what_is_missing(tmp_path):
    failed = dict.fromkeys(("program", "template", "weights"), "FAILED")
    assert outcomes(tmp_path) == {"worker": "PASSED", "process": "PASSED"} | failed
