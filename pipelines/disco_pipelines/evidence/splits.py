"""Which examples each split holds, and whether splits overlap. An audit needs no more data."""

import itertools
from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path

from disco.errors import InputError
from disco.scoring.uncertainty import BLOCK
from disco.training.split_files import hash_examples
from disco_pipelines.records.examples import Examples
from disco_pipelines.records.trials import DataKind

SPLITS = ("train", "validation", "test")

_LEAST_SHARE, _ODDS, _CHANCE = 0.02, 4, 1e-4
"""A leak is over this share of a split, at so many times the usual odds, and this unlikely."""


def list_split(path: Path, kind: DataKind) -> Examples:
    ids, hashes = hash_examples(path, but=[BLOCK])
    return Examples(ids, {"content": hashes}, kind)


def check_splits(experiment: str, splits: Mapping[str, Examples]) -> None:
    """Refuses splits that overlap, and notes the few twins that honest data may have."""
    if overlaps := list(shared_ids(splits)) or list(leaks(splits)):
        raise InputError(
            f"The splits of {experiment} overlap, which would flatter its results: "
            f"{'; '.join(overlaps)}. Give each example one split, and an id of its own."
        )
    for twins in shared_content(splits):
        print(f"Note: {twins}.")


def shared_ids(splits: Mapping[str, Examples]) -> Iterator[str]:
    for first, second in itertools.combinations(splits, 2):
        if both := sorted(set(splits[first].ids) & set(splits[second].ids)):
            yield f"{len(both):,} {second} example(s) are in the {first} split, such as {both[0]}"


def leaks(splits: Mapping[str, Examples]) -> Iterator[str]:
    """The pairs of splits that share far more examples than the first repeats within itself.

    A new example is as likely to have a twin in a split as one of that split's own examples is.
    """
    counts = {name: Counter(map(bytes, each.columns["content"])) for name, each in splits.items()}
    for first, second in itertools.combinations(splits, 2):
        own, others = counts[first], counts[second]
        # Distinct examples alone, so that many copies of one blank frame count once.
        shared, repeated = len(own.keys() & others.keys()), sum(n for n in own.values() if n > 1)
        if _far_more(shared, len(others), repeated, own.total()):
            yield (
                f"{shared:,} of the {len(others):,} distinct {second} examples are also in the "
                f"{first} split, of whose own examples {repeated / own.total():.0%} are repeated"
            )


def _far_more(hits: int, count: int, usual: int, among: int) -> bool:
    if hits <= _LEAST_SHARE * count or hits * (among - usual) <= _ODDS * usual * (count - hits):
        return False
    from scipy.stats import fisher_exact  # Slow to load.

    table = [[hits, count - hits], [usual, among - usual]]
    return bool(fisher_exact(table, alternative="greater").pvalue < _CHANCE)


def shared_content(splits: Mapping[str, Examples]) -> Iterator[str]:
    content = {
        name: dict(zip(each.ids, map(bytes, each.columns["content"]), strict=True))
        for name, each in splits.items()
    }
    for first, second in itertools.combinations(splits, 2):
        known = {value: name for name, value in content[first].items()}
        if twins := [(name, known[v]) for name, v in content[second].items() if v in known]:
            yield (
                f"{len(twins):,} {second} example(s) have the content of one in the {first} "
                f"split, such as {' and '.join(twins[0])}"
            )
