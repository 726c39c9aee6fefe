"""Which examples each split holds, and whether splits overlap. An audit needs no more data."""

import itertools
from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path

from disco.error_bars import BLOCK
from disco.errors import InputError
from disco.training.split_files import hash_examples
from disco_pipelines.records.examples import Examples
from disco_pipelines.records.trials import DataKind

SPLITS = ("train", "validation", "test")

_LEAST_SHARE, _ODDS_RATIO, _P_VALUE = 0.02, 4, 1e-4
"""Duplicates are a leak if they exceed this share of a split and this odds ratio, significantly."""


def list_split(path: Path, kind: DataKind) -> Examples:
    """Returns a prepared split's ids, with a hash of each example's `content`."""
    ids, hashes = hash_examples(path, but=[BLOCK])
    return Examples(ids, {"content": hashes}, kind)


def check_splits(experiment: str, splits: Mapping[str, Examples]) -> None:
    """Refuses splits that overlap, and notes the few duplicates that honest data may have."""
    if overlaps := list(shared_ids(splits)) or list(leaks(splits)):
        raise InputError(
            f"The splits of {experiment} overlap, which would flatter its results: "
            f"{'; '.join(overlaps)}. Give each example one split, and an id of its own."
        )
    for note in shared_content(splits):
        print(f"Note: {note}.")


def shared_ids(splits: Mapping[str, Examples]) -> Iterator[str]:
    """Describes each pair of splits that have an id in common."""
    for first, second in itertools.combinations(splits, 2):
        if both := sorted(set(splits[first].ids) & set(splits[second].ids)):
            yield f"{len(both):,} {second} example(s) are in the {first} split, such as {both[0]}"


def leaks(splits: Mapping[str, Examples]) -> Iterator[str]:
    """Describes each pair of splits that share far more examples than the first repeats itself.

    Without a leak, a new example is as likely to have a duplicate in a split as its own are.
    """
    counts = {name: Counter(_contents(split)) for name, split in splits.items()}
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
    """Whether `hits` of `count` is a far higher rate than `usual` of `among`."""
    has_high_odds = hits * (among - usual) > _ODDS_RATIO * usual * (count - hits)
    if hits <= _LEAST_SHARE * count or not has_high_odds:
        return False
    from scipy.stats import fisher_exact  # Slow to load.

    table = [[hits, count - hits], [usual, among - usual]]
    return bool(fisher_exact(table, alternative="greater").pvalue < _P_VALUE)


def shared_content(splits: Mapping[str, Examples]) -> Iterator[str]:
    """Describes each pair of splits that have examples of the same content."""
    for first, second in itertools.combinations(splits, 2):
        known = dict(zip(_contents(splits[first]), splits[first].ids, strict=True))
        others = zip(splits[second].ids, _contents(splits[second]), strict=True)
        if pairs := [(name, known[content]) for name, content in others if content in known]:
            yield (
                f"{len(pairs):,} {second} example(s) have the content of one in the {first} "
                f"split, such as {' and '.join(pairs[0])}"
            )


def _contents(split: Examples) -> Iterator[bytes]:
    return map(bytes, split.columns["content"])
