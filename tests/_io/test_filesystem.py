from pathlib import Path

import pytest

from helpers.layouts import touch_files, write_text, write_zip
from mlf_kelm_jax._io import filesystem
from mlf_kelm_jax.errors import InputError


@pytest.fixture(autouse=True)
def tree(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    touch_files("set/b/c/d.png", "set/a.txt", "set/b.png", "set/.hidden.png", "set/__MACOSX/a.png")
    write_text("set/b/e.txt", "\ufefftext")


@pytest.fixture(params=["disk", "zip"])
def root(request):
    return filesystem.open_zip(write_zip("set.zip", "set")) if request.param == "zip" else filesystem.Directory("set")


def list_paths(directory, *arguments):
    return ["/".join(directory.get_relative_parts(file)) for file in directory.list_files(*arguments)]


def test_list_files_is_sorted_and_skips_hidden_files(root):
    assert list_paths(root) == ["a.txt", "b/c/d.png", "b/e.txt", "b.png"]


def test_list_files_stops_at_max_depth(root):
    assert list_paths(root, 1) == ["a.txt", "b/e.txt", "b.png"]


def test_list_subdirectories_returns_first_level(root):
    assert [child.name for child in root.list_subdirectories()] == ["b"]


def test_parent_leaves_archive_at_its_root(root):
    assert root.join("b").parent == root
    assert root.parent == filesystem.Directory(".")


def test_read_text_drops_byte_order_mark(root):
    assert [file.read_text() for file in root.join("b").list_files(0)] == ["text"]


def test_walk_skips_only_cyclic_links():
    for name, target in {"b/up": "..", "b/above": "../..", "b/here": ".", "link": "b/c"}.items():
        Path("set", name).symlink_to(target)
    assert list_paths(filesystem.Directory("set")) == ["a.txt", "b/c/d.png", "b/e.txt", "b.png", "link/d.png"]


def test_walk_takes_link_to_itself_for_file():
    Path("set/b/c/self").symlink_to("self")
    assert list_paths(filesystem.Directory("set/b/c")) == ["d.png", "self"]


def test_open_zip_rejects_corrupt_archive():
    with pytest.raises(InputError, match=r"bad\.zip is damaged"):
        filesystem.open_zip(write_text("bad.zip", "truncated"))
