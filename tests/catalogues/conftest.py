import pytest

from helpers.catalogue_files import stub_value_reader


@pytest.fixture(autouse=True)
def use_stub_value_reader(monkeypatch):
    stub_value_reader(monkeypatch)
