import errno
from contextlib import nullcontext
from pathlib import Path

import pytest

from sanlite import BackendError
from sanlite.errors import require
from sanlite.files import atomic, atomic_folder

FAILURES = [KeyboardInterrupt(), OSError(errno.ENOSPC, "No space left on device")]


def test_a_file_appears_only_when_complete(tmp_path):
    path = tmp_path / "new" / ("n" * 250 + ".png")
    with atomic(path) as temporary:
        temporary.write_text("whole")
        assert temporary.suffix == ".png" and not path.exists()
    assert path.read_text() == "whole" and list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize("failure", FAILURES)
def test_a_failed_write_keeps_the_old_file(tmp_path, failure):
    path = tmp_path / "out.txt"
    path.write_text("old")
    with pytest.raises(type(failure)), atomic(path) as temporary:
        temporary.write_text("half")
        raise failure
    assert path.read_text() == "old" and list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("named", [None, "temporary", "input.jpg"])
def test_a_failed_write_names_the_final_file(tmp_path, named):
    path = tmp_path / "out.txt"
    with pytest.raises(OSError) as caught, atomic(path) as temporary:
        raise OSError(errno.ENOSPC, "No space left on device", temporary if named == "temporary" else named)
    assert caught.value.filename == (named if named == "input.jpg" else str(path))


@pytest.mark.parametrize("inner", [False, True])
def test_a_failed_write_in_a_folder_names_the_final_place(tmp_path, inner):
    folder = tmp_path / "bundle"
    with (
        pytest.raises(OSError) as caught,
        atomic_folder(folder) as temporary,
        atomic(temporary / "weights") if inner else nullcontext(),
    ):
        raise OSError(errno.ENOSPC, "No space left on device")
    assert caught.value.filename == str(folder / "weights" if inner else folder)


def test_a_read_only_disk_names_the_final_file(tmp_path, monkeypatch):
    def refuse(path):
        raise OSError(errno.EROFS, "Read-only file system", str(path))

    monkeypatch.setattr(Path, "unlink", refuse)
    with pytest.raises(OSError) as caught, atomic(tmp_path / "out.txt") as temporary:
        refuse(temporary)
    assert caught.value.filename == str(tmp_path / "out.txt")


def test_a_folder_is_replaced_whole(tmp_path):
    folder = tmp_path / "bundle"
    for name in ("old", "new"):
        with atomic_folder(folder) as temporary:
            (temporary / name).touch()
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["bundle", "new"]


@pytest.mark.parametrize("failure", FAILURES)
def test_a_failed_write_keeps_the_old_folder(tmp_path, failure):
    (tmp_path / "bundle" / "old").mkdir(parents=True)
    with pytest.raises(type(failure)), atomic_folder(tmp_path / "bundle") as temporary:
        (temporary / "half").touch()
        raise failure
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["bundle", "old"]


def test_a_folder_never_replaces_a_file(tmp_path):
    path = tmp_path / "notes"
    path.write_text("mine")
    with pytest.raises(OSError), atomic_folder(path):
        pass
    assert path.read_text() == "mine" and list(tmp_path.iterdir()) == [path]


def test_a_missing_package_names_its_extra():
    assert require("errno", "train") is errno
    with pytest.raises(BackendError, match=r"not_installed.*pip install .*torch>="):
        require("not_installed", "train")
