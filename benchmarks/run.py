"""`make bench`: each piece of work beside its peer, in a process of its own."""

import argparse
import pkgutil
import statistics
import subprocess
import sys

WORK = {
    "training": ("training:steps", {}),
    "prob_loss": ("scores:prob_loss", {}),
    "words_order1": ("passing:words", {"order": 1}),
    "words_order2": ("passing:words", {"order": 2}),
    "tags": ("passing:tags", {}),
    "crf": ("crf:dense_crf", {"backward": False}),
    "crf_backward": ("crf:dense_crf", {"backward": True}),
    "cubes": ("cubes:cubes", {}),
    "sweep": ("pool:sweep", {}),
}


def measure(name: str, *, growth: bool) -> None:
    from harness import compare, seconds

    where, options = WORK[name]
    make = pkgutil.resolve_name(where)
    usual = compare(name, make(1, **options))
    if growth and name != "sweep":  # benchmarks/sweep.py measures its growth.
        work = make(10, **options).ours
        larger = statistics.median([seconds(work) for _ in range(4)][1:])
        print(f"  ten times the size takes {larger / usual:.1f} times as long", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"some of {', '.join(WORK)}; all by default")
    parser.add_argument("--growth", action="store_true", help="also time ours at 10 times the size")
    parser.add_argument("--here", action="store_true", help=argparse.SUPPRESS)
    given = parser.parse_args()
    if unknown := set(given.names) - set(WORK):
        parser.error(f"{', '.join(unknown)} is not one of {', '.join(WORK)}")
    if given.here:
        measure(given.names[0], growth=given.growth)
    else:
        from harness import HEADING

        print(f"{HEADING}\n(A ! marks a missed target.)", flush=True)
        command = [sys.executable, __file__, "--here", *["--growth"] * given.growth]
        codes = [subprocess.call([*command, name]) for name in given.names or WORK]
        sys.exit(any(codes))
