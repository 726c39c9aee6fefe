"""How long a process waits for the compiled kernels: `python benchmarks/first_call.py`."""

import os
import subprocess
import sys
import tempfile

CALLS = {
    "infer": "infer(RegionGraph.chain(3, 2), {'unary': x, 'distance1': torch.zeros(1, 1, 2, 2)})",
    "infer, MAP labels": "infer(RegionGraph.chain(3, 2), "
    "{'unary': x, 'distance1': torch.zeros(1, 1, 2, 2)}, epsilon=0).labels",
    "ChainCRF, with gradients": "ChainCRF(2)(x).log_prob([[0, 0, 0]]).backward()",
    "DenseCRF, with gradients": "DenseCRF(3)(x[..., None], x[..., None]).sum().backward()",
}
PROGRAM = """
import time, torch
from disco.structured import *
x, began = torch.zeros(1, 3, 2), time.perf_counter()
{}
print(time.perf_counter() - began)
"""

if __name__ == "__main__":
    for name, call in CALLS.items():
        with tempfile.TemporaryDirectory() as cache:
            command = [sys.executable, "-c", PROGRAM.format(call)]
            variables = os.environ | {"NUMBA_CACHE_DIR": cache}
            cold, *warm = (float(subprocess.check_output(command, env=variables)) for _ in range(4))
        print(f"{name:<26}cold cache {cold:4.1f} s, warm {sorted(warm)[1]:.2f} s", flush=True)
