"""The experiments of disco-nets, and the pipeline that runs them. `api` is its public part."""

import atexit
import gc


def collect_garbage_rarely() -> None:
    """Makes full garbage collections rare, and skips the one at exit.

    The `disco` command and Ray's workers call this first. They load a million objects of torch,
    Ray and MLflow, none of them garbage, and collections would add half to the time of that.
    """
    gc.set_threshold(*gc.get_threshold()[:2], 1000)
    atexit.register(gc.freeze)
