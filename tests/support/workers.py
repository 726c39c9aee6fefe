"""A torch process group of two."""

import sys
from datetime import timedelta

import torch
from torch import distributed, multiprocessing

START = "fork" if sys.platform == "linux" else "spawn"
"""A fork has torch imported and the kernels loaded, which takes a new process five seconds."""


def as_second_of_two(folder, work, *arguments):
    """Returns `work(*arguments)` of this process, while a new one does the same as the first."""
    first = multiprocessing.start_processes(
        _in_group, (folder, work, arguments), join=False, daemon=True, start_method=START
    )
    found = _in_group(1, folder, work, arguments)
    first.join()
    return found


def _in_group(rank, folder, work, arguments):
    torch.set_num_threads(1)  # As in the tests' own processes. An idle thread would spin.
    meeting, patience = f"file://{folder}/meeting", timedelta(minutes=5)
    distributed.init_process_group("gloo", meeting, patience, world_size=2, rank=rank)
    try:
        return work(*arguments)
    finally:
        distributed.destroy_process_group()
