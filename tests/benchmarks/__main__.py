"""`python -m tests.benchmarks [NAME ...]` runs `bench_NAME.py`, by default all. It exits 1 if a target is missed."""

import sys
from importlib import import_module
from pathlib import Path

import pytest

from tests.benchmarks.harness import machine

names = sys.argv[1:] or sorted(path.stem.removeprefix("bench_") for path in Path(__file__).parent.glob("bench_*.py"))
print(machine())
results = []
for name in names:
    try:
        results.extend(import_module(f"tests.benchmarks.bench_{name}").main())
    except pytest.skip.Exception as reason:
        print(f"{name}: skipped, {reason}")
sys.exit(not all(results))
