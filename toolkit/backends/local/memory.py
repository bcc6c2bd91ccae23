"""How much memory a device has left."""

from contextlib import suppress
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
