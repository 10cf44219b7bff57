import contextlib

import pytest

from mlf_kelm_jax._io.journal import Journal
from mlf_kelm_jax.errors import InputError

SETTINGS = {"--every": None, "--size": (1, 2)}
# The second input has two records. The last name is not valid UTF-8.
RECORDS = [({"x": 0.1}, True), ("part", False), ("line\nbreak", True), ("\udcff.jpg", True)]


def write_journal(path, records):
    with contextlib.closing(Journal(path, SETTINGS)) as journal:
        for record, is_last in records:
            journal.append(record, is_last=is_last)
    return path.read_bytes()


def test_journal_resumes_after_truncation_at_any_byte(tmp_path):
    path = tmp_path / "journal"
    expected = write_journal(path, RECORDS)
    completed_counts = set()
    for length in range(expected.index(b"\n") + 1, len(expected) + 1):
        path.write_bytes(expected[:length])
        with contextlib.closing(Journal(path, SETTINGS)) as journal:
            record_count = [0, 1, 3, 4][journal.completed_count]
            assert list(journal.read()) == [record for record, _ in RECORDS[:record_count]]
            completed_counts.add(journal.completed_count)
        assert write_journal(path, RECORDS[record_count:]) == expected
    assert completed_counts == {0, 1, 2, 3}


def test_journal_drops_records_after_zeroed_block(tmp_path):
    path = tmp_path / "journal"
    path.write_bytes(write_journal(path, RECORDS).replace(b"part", b"\0\0\0\0"))
    with contextlib.closing(Journal(path, SETTINGS)) as journal:
        assert list(journal.read()) == [{"x": 0.1}]


def test_journal_rejects_other_settings_without_modifying_file(tmp_path):
    expected = write_journal(tmp_path / "journal", RECORDS[:2])
    with pytest.raises(InputError, match=r"differs in --every \(unset then, 5 now\)\. "):
        Journal(tmp_path / "journal", SETTINGS | {"--every": 5})
    assert (tmp_path / "journal").read_bytes() == expected


def test_journal_rejects_corrupt_header(tmp_path):
    (tmp_path / "journal").write_bytes(b"\xff")
    with pytest.raises(InputError, match="is corrupt"):
        Journal(tmp_path / "journal", SETTINGS)


def test_journal_resumes_at_last_checkpoint_of_incomplete_input(tmp_path):
    with contextlib.closing(Journal(tmp_path / "journal", SETTINGS)) as journal:
        journal.append("kept", is_last=False, checkpoint={"time": 2})
        journal.append("dropped", is_last=False)
    with contextlib.closing(Journal(tmp_path / "journal", SETTINGS)) as journal:
        assert (list(journal.read()), journal.completed_count, journal.checkpoint) == (["kept"], 0, {"time": 2})
        journal.append("last")
    with contextlib.closing(Journal(tmp_path / "journal", SETTINGS)) as journal:
        assert (journal.completed_count, journal.checkpoint) == (1, None)
