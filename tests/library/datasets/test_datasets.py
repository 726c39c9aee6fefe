import h5py
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from disco.errors import InputError
from disco.training.split_files import hash_split, read_split, write_split
from disco.training.splits import hold_out

VALUES = np.arange(12, dtype=np.float16).reshape(3, 2, 2)


@given(st.data(), st.integers(2, 200), st.integers(1, 30), st.integers(0, 99), st.booleans())
def test_whole_blocks_are_held_out(data, count, block, seed, with_first):
    size = data.draw(st.integers(1, count - 1))
    rest, held = hold_out(count, size, block=block, seed=seed, with_first=with_first)
    assert len(held) == size
    assert sorted([*rest, *held]) == list(range(count))
    assert len(set(rest // block) & set(held // block)) <= 1
    if with_first:
        assert set(range(min(size, block))) <= set(held)


def test_a_split_comes_back_and_its_hash_follows_the_content(tmp_path):
    def written(name, ids, *chunks):
        write_split(tmp_path / name, ids, ({"x": chunk} for chunk in chunks))
        return hash_split(tmp_path / name)

    whole = written("whole", ["a", "b", "γ"], VALUES)
    assert written("pieces", ["a", "b", "γ"], VALUES[:1], VALUES[1:]) == whole
    assert written("renamed", ["a", "b", "c"], VALUES) != whole
    assert written("changed", ["a", "b", "γ"], VALUES.clip(0, 10)) != whole
    ids, arrays = read_split(tmp_path / "pieces")
    assert ids == ["a", "b", "γ"]
    np.testing.assert_array_equal(arrays["x"], VALUES, strict=True)


def test_an_interrupted_write_leaves_the_old_file(tmp_path):
    def chunks():
        yield {"x": VALUES[:1]}
        raise KeyboardInterrupt

    write_split(tmp_path / "split", ["old"], [{"x": VALUES[:1]}])
    with pytest.raises(KeyboardInterrupt):
        write_split(tmp_path / "split", list("abc"), chunks())
    with pytest.raises(ValueError, match="1 rows for 3 ids"):
        write_split(tmp_path / "split", list("abc"), [{"x": VALUES[:1]}])
    assert [path.name for path in tmp_path.iterdir()] == ["split"]
    assert read_split(tmp_path / "split")[0] == ["old"]


def test_newer_and_damaged_splits_are_refused(tmp_path):
    path = tmp_path / "split"
    write_split(path, list("abc"), [{"x": VALUES}])
    with h5py.File(path, "r+") as file:
        file.attrs["format"] = 2
    with pytest.raises(InputError, match="format version 2"):
        read_split(path)
    path.write_bytes(path.read_bytes()[:-10])
    with pytest.raises(InputError, match="damaged"):
        read_split(path)
