import errno
import shutil
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import nullcontext
from pathlib import Path

import pytest

from sanlite import BackendError, InputError
from sanlite.errors import require
from sanlite.files import FOLDER_LOCK, atomic, atomic_folder, claim, claim_folder, take_turn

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


@pytest.mark.parametrize("take", [claim, claim_folder, atomic_folder])
def test_one_job_at_a_time_has_an_output_and_a_failed_one_leaves_nothing(tmp_path, take):
    path = tmp_path / "new" / "out"
    with pytest.raises(KeyboardInterrupt), take(path), take(path.with_name("other")):
        for _ in range(2):  # a refusal leaves the lock in place
            with pytest.raises(InputError, match="out: another job"), take(path):
                pass
        raise KeyboardInterrupt
    assert not list(tmp_path.iterdir())


def test_a_second_maker_waits_its_turn(tmp_path):
    def second():
        with take_turn(tmp_path / "engine"):
            return (tmp_path / "engine").exists()

    with ThreadPoolExecutor(1) as pool:
        with take_turn(tmp_path / "engine"):
            saw_it_made = pool.submit(second)
            assert not wait([saw_it_made], timeout=0.1).done
            (tmp_path / "engine").touch()
        assert saw_it_made.result(timeout=30)
    assert list(tmp_path.iterdir()) == [tmp_path / "engine"]


def test_the_next_job_clears_the_folder_that_a_killed_one_left(tmp_path):
    killed = atomic_folder(tmp_path / "first" / "built")
    (killed.__enter__() / "half").touch()
    left = shutil.copytree(tmp_path / "first", tmp_path / "left")  # its files, with no lock held
    killed.__exit__(None, None, None)
    assert list(left.glob(".partial-*/half"))
    with atomic_folder(left / "built"):
        pass
    assert list(left.rglob("*")) == [left / "built"]


def test_clearing_up_spares_running_jobs_and_the_users_files(tmp_path):
    (tmp_path / FOLDER_LOCK).touch()  # as a killed job leaves it
    (tmp_path / ".partial-notes").touch()
    beside, inner = tmp_path / "beside.txt", tmp_path / "inner" / "deep.txt"
    with claim(beside), claim_folder(inner.parent), atomic(beside) as first, atomic(inner) as second:
        first.write_text("first")
        second.write_text("second")
        with claim_folder(tmp_path), claim(tmp_path / "third.txt"):
            pass
    assert (beside.read_text(), inner.read_text()) == ("first", "second")
    assert [path.name for path in tmp_path.rglob(".*")] == [".partial-notes"]


def test_a_file_system_without_locks_can_be_written(tmp_path, monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr("fcntl.flock", refuse)
    with claim(tmp_path / "out"), atomic(tmp_path / "out") as temporary:
        temporary.touch()
    assert list(tmp_path.iterdir()) == [tmp_path / "out"]


def test_a_missing_package_names_its_extra():
    assert require("errno", "train") is errno
    with pytest.raises(BackendError, match=r"not_installed.*pip install .*torch>="):
        require("not_installed", "train")
