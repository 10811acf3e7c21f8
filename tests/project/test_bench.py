"""The benchmark runs. What it measures is no matter for a test."""

import importlib
import pkgutil
import re
import subprocess
import sys

import pytest

import bench
from bench.speed.results import Target
from tests.support import tools


def test_the_command_gives_a_verdict_and_the_status_that_goes_with_it():
    tools.template(tools.QWEN35)
    program = [sys.executable, "-m", "bench.speed", "--rounds", "1", "--no-peers", "agent"]
    done = subprocess.run(program, capture_output=True, text=True, timeout=300, cwd=tools.ROOT)
    verdict = re.search(r"^an agent's request .* times +3 times +(met|MISSED)$", done.stdout, re.MULTILINE)
    assert verdict, done.stdout + done.stderr
    assert done.returncode == (verdict[1] == "MISSED")


def test_a_figure_above_its_limit_is_missed():
    assert [Target("t", figure, 1.5).row[-1] for figure in (1.5, 1.51)] == ["met", "MISSED"]


@pytest.mark.parametrize("name", [module.name for module in pkgutil.walk_packages(bench.__path__, "bench.")])
def test_each_benchmark_finds_all_that_it_imports(name):
    assert importlib.import_module(name).__doc__
