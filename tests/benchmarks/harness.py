"""What the benchmarks share: the peers' environment, a process for each contestant, and one way to print a ratio."""

import json
import os
import re
import resource
import subprocess
import sys
import sysconfig
import time
from dataclasses import dataclass
from pathlib import Path

from tests.shared import ROOT

PEERS = ROOT / ".venv-peers"
FIRST_RELEASE = "3bb4ef8"
WEIGHTS_GIB = 0.5  # of SmolLM2-135M in f32


def peer_python(package):
    """A Python that has this package on top of our own environment, so that both sides run the same torch."""
    python = PEERS / "bin" / "python"
    if not python.exists():
        subprocess.run([sys.executable, "-m", "venv", PEERS], check=True)
        (next(PEERS.glob("lib/*/site-packages")) / "ours.pth").write_text(sysconfig.get_path("purelib"))
    subprocess.run([python, "-m", "pip", "install", "--quiet", package], check=True)
    return python


def first_release():
    """A folder with the toolkit of the first release, from this clone's history."""
    folder = PEERS / FIRST_RELEASE
    folder.mkdir(parents=True, exist_ok=True)
    files = subprocess.check_output(["git", "archive", FIRST_RELEASE, "toolkit"], cwd=ROOT)
    subprocess.run(["tar", "-x"], input=files, cwd=folder, check=True)
    return folder


@dataclass
class Measured:
    seconds: float
    answers: object
    peak_gib: float
    wall: float  # of the whole process


def measure(function, *arguments, python=sys.executable, toolkit=ROOT):
    """Call a benchmark module's function in a new process. It takes JSON values and returns (seconds, answers)."""
    code = f"import sys; sys.path.insert(0, {str(toolkit)!r}); import {__name__} as h; "
    code += f"from {function.__module__} import {function.__name__} as f; h.serve(f)"
    started = time.perf_counter()
    done = subprocess.run([python, "-c", code], input=json.dumps(arguments), capture_output=True, text=True, cwd=ROOT)
    if done.returncode:
        raise RuntimeError(f"{function.__name__} failed:\n{done.stderr[-3000:]}")
    return Measured(*json.loads(done.stdout.splitlines()[-1]), time.perf_counter() - started)


def in_turns(ours, peer, work, batch_sizes, python=sys.executable):
    """The best try of ours, of ours at the first release and of the peer, and the peer's batch size in that try.

    They take turns, so that a slow spell of the machine falls on all three.
    """
    first = first_release()
    tries = [
        [measure(ours, work), measure(ours, work, toolkit=first), measure(peer, work, size, python=python)]
        for size in batch_sizes
    ]
    best = [min(side, key=lambda run: run.seconds) for side in zip(*tries, strict=True)]
    return *best, batch_sizes[[one[2] for one in tries].index(best[2])]


def serve(function):
    seconds, answers = function(*json.load(sys.stdin))
    print("\n" + json.dumps([seconds, answers, peak_gib()]))


def peak_gib():
    """Of this process alone. On Linux, `ru_maxrss` starts from the size of the process that started it."""
    if sys.platform == "linux":
        return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 2**20
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**30


def timed(function, *arguments, **keywords):
    started = time.perf_counter()
    result = function(*arguments, **keywords)
    return time.perf_counter() - started, result


def report(work, ratio, target, details, *, at_most=False):
    """Print one result, and say whether it meets its target."""
    met = ratio <= target if at_most else ratio >= target
    print(f"{work}: {ratio:.2f}x (target {target}x, {'met' if met else 'MISSED'}); {details}", flush=True)
    return met


def against_first_release(work, mine, first, target):
    yield report(
        f"{work}, against {FIRST_RELEASE}", first.seconds / mine.seconds, target, f"{first.seconds:.1f} s then"
    )
    details = f"{mine.peak_gib:.2f} GiB against {first.peak_gib:.2f}"
    extra = (mine.peak_gib - first.peak_gib) / WEIGHTS_GIB
    yield report(f"{work}, more peak memory, in copies of the weights", extra, 1, details, at_most=True)


def machine():
    import platform

    import torch

    about = Path("/proc/cpuinfo").read_text().partition("\n\n")[0] if sys.platform == "linux" else ""
    named = ", ".join(map(" ".join, re.findall(r"^(model name|cpu family|model)\s*: (.+)", about, re.M)))
    processor = f"{named or platform.processor()}, {torch.backends.cpu.get_cpu_capability()}"
    return f"{os.cpu_count()} cores, {processor}, torch {torch.__version__}"
