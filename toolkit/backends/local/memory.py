"""How much memory a device has left, and keeping what a pass frees for the next."""

from contextlib import suppress
from functools import cache
from pathlib import Path

import psutil
import torch

CGROUP = Path("/sys/fs/cgroup")


def free_memory(device: torch.device) -> int:
    """In bytes. A container is killed at its own limit, however much the machine has."""
    if device.type == "cuda":
        idle = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        return torch.cuda.mem_get_info(device)[0] + idle
    free = psutil.virtual_memory().available
    with suppress(OSError, ValueError):  # there is no limit
        free = min(free, max(0, int((CGROUP / "memory.max").read_text()) - psutil.Process().memory_info().rss))
    return free


@cache
def keep_freed_memory() -> None:
    """glibc hands free memory back to the system past twice the largest block of under 32 MiB that it has seen freed.

    Unless that block was large, each layer's activations come from fresh pages, and a prefill takes a fifth longer.
    """
    torch.empty(31 * 2**20, dtype=torch.uint8, device="cpu")
