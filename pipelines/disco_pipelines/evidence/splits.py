"""Which examples each split holds, so that an audit needs no data."""

import itertools
from collections.abc import Iterator, Mapping
from pathlib import Path

from disco.scoring.uncertainty import BLOCK
from disco.training.split_files import hash_examples
from disco_pipelines.records.examples import Examples
from disco_pipelines.records.trials import DataKind

SPLITS = ("train", "validation", "test")


def list_split(path: Path, kind: DataKind) -> Examples:
    ids, hashes = hash_examples(path, but=[BLOCK])
    return Examples(ids, {"content": hashes}, kind)


def shared_ids(splits: Mapping[str, Examples]) -> Iterator[str]:
    for first, second in itertools.combinations(splits, 2):
        if both := sorted(set(splits[first].ids) & set(splits[second].ids)):
            yield f"{len(both):,} {second} example(s) are in the {first} split, such as {both[0]}"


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
