"""`evalbook checkup`."""

import argparse
import platform
from importlib.metadata import version
from threading import Event, Timer
from typing import TYPE_CHECKING

from toolkit.cli.parsing import Commands, one_line
from toolkit.core.errors import BackendError, InputError
from toolkit.core.stopping import Stopped, stop_signal

if TYPE_CHECKING:
    from toolkit.backends.local.checkup import Finding

FAMILIES = ("llama", "gpt-oss", "qwen3.5", "lfm2")


def register(commands: Commands) -> None:
    about = "check that local models run exactly and fast on this machine, with random weights and no network"
    parser = commands.add_parser("checkup", help=about, description=about)
    add = parser.add_argument
    add("--device", help="cpu, cuda or mps (default: the best there is)")
    add("--size", choices=("tiny", "small", "real"), help="of the models (default: small on a CPU, and real elsewhere)")
    add("--families", nargs="+", choices=FAMILIES, default=FAMILIES, metavar="NAME", help=", ".join(FAMILIES))
    add("--minutes", type=float, default=9, help="give up after this long (default 9)")
    parser.set_defaults(run=run, interrupted="")


def run(arguments: argparse.Namespace) -> int:
    """Fails if a number is wrong. Speed depends on what else the machine is doing, so a miss is only shown."""
    if not 0 < arguments.minutes <= 24 * 60:
        raise InputError(f"--minutes must be above 0 and at most 1440, not {arguments.minutes:g}")
    overdue, verdicts = Event(), []
    (timer := Timer(60 * arguments.minutes, overdue.set)).start()
    token = stop_signal.set(overdue)

    def show(finding: "Finding") -> None:
        verdicts.append(finding.verdict)
        print("{verdict:<6} {family:<8} {check:<16} {value:>8.3g} {limit:>6g}  ".format(**finding._asdict()), end="")
        print(one_line(finding.detail, 300), flush=True)

    try:
        from toolkit.backends.local.checkup import checkup
        from toolkit.backends.local.loading import choose_device

        device = choose_device(arguments.device)
        size = arguments.size or ("small" if device == "cpu" else "real")
        print(f"{_described(device)}; {size} models with random weights")
        print(f"{'':<6} {'family':<8} {'check':<16} {'value':>8} {'limit':>6}", flush=True)
        for family in dict.fromkeys(arguments.families):
            checkup(family, size, device, show)
    except Stopped:
        raise BackendError(
            f"the checks took over {arguments.minutes:g} minutes; raise --minutes, or lower --size"
        ) from None
    finally:
        timer.cancel()
        stop_signal.reset(token)
    print(
        f"{len(verdicts)} checks: {verdicts.count('FAILED')} failed, {verdicts.count('slow')} slower than their target"
    )
    return int("FAILED" in verdicts)


def _described(device: str) -> str:
    import torch

    processor = f"{platform.machine()} {torch.backends.cpu.get_cpu_capability()}, {torch.get_num_threads()} threads"
    name = torch.cuda.get_device_name(device) if device.startswith("cuda") else processor
    return f"{device} ({name}), torch {version('torch')}, transformers {version('transformers')}"
