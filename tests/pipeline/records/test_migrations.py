"""Old documents are upgraded as they are read. `test_released.py` reads real ones."""

import json

import pytest

from disco.errors import InputError
from disco_pipelines.records.documents import Document
from disco_pipelines.records.results import Results, Summary
from disco_pipelines.records.trials import Dataset

FIRST = {"format": 1, "code": "c", "files": {}, "evidence": {}}
NO_FINDINGS = {"tables": [], "published": {}, "verdicts": [], "departures": [], "restricted": []}
FINDINGS = NO_FINDINGS | {"departures": ["Smaller."]}
SECOND = FIRST | {"findings": FINDINGS, "renderer": "r", "reporter": "r"}


@pytest.mark.parametrize(
    ("stored", "version", "departures"), [(FIRST, 0, []), (SECOND, 1, ["Smaller."])]
)
def test_an_old_summary_has_todays_fields_and_keeps_its_bytes(
    tmp_path, stored, version, departures
):
    (path := tmp_path / "files.json").write_text(json.dumps(stored))
    summary = Summary.read(path)
    assert (summary.format, summary.original_format, summary.inputs) == (2, version, "")
    assert summary.findings.departures == departures
    assert path.read_text() == json.dumps(stored)
    summary.write(path)
    assert Summary.read(path) == summary


def test_todays_version_gets_no_missing_field_filled_in(tmp_path):
    (path := tmp_path / "files.json").write_text(json.dumps(FIRST | {"format": 2}))
    with pytest.raises(InputError, match="is damaged"):
        Summary.read(path)


def test_a_newer_version_asks_for_an_upgrade(tmp_path):
    Dataset(format=3, kind="own", description="").write(path := tmp_path / "dataset.json")
    with pytest.raises(InputError, match=r"format version 3.* reads version 2.* upgrade"):
        Dataset.read(path)


def test_a_users_document_keeps_its_version_whatever_its_name(tmp_path):
    class Summary(Document):
        rows: int

    Summary(rows=3).write(path := tmp_path / "own.json")
    assert Summary.read(path) == Summary(format=1, rows=3)


def test_a_file_under_an_unescaped_name_is_still_found(tmp_path):
    results = Results(tmp_path)
    assert results.model_path("x<5").name.startswith("x_below_5-")
    results.models_folder.mkdir()
    (old := results.models_folder / "x<5.disco").touch()
    assert results.model_path("x<5") == old
