"""Atomic writes."""

import errno
import multiprocessing
import signal
import subprocess
import sys

import pytest

import meltpool_fast as mp
from meltpool_fast._utils.files import write_atomically


def list_names(directory):
    return sorted(entry.name for entry in directory.iterdir())


@pytest.mark.parametrize("target_exists", [True, False])
def test_a_symbolic_link_is_kept_and_its_target_is_replaced(tmp_path, target_exists):
    (tmp_path / "share").mkdir()
    link, target = tmp_path / "out.csv", tmp_path / "share" / "latest"
    link.symlink_to("share/latest")
    if target_exists:
        target.write_text("old")
    with write_atomically(link) as temporary_path:
        assert temporary_path.suffix == ".csv"
        temporary_path.write_text("new")
    assert link.is_symlink()
    assert target.read_text() == "new"
    assert list_names(target.parent) == ["latest"]


def test_a_link_loop_is_rejected(tmp_path):
    (link := tmp_path / "out.csv").symlink_to("out.csv")
    with pytest.raises(mp.FileError, match=r"out\.csv: cannot be written"), write_atomically(link):
        pass
    assert link.is_symlink()


def test_a_replaced_file_keeps_its_permissions(tmp_path):
    (file := tmp_path / "out.csv").touch(0o600)
    with write_atomically(file) as temporary_path:
        temporary_path.write_text("new")
    assert file.stat().st_mode & 0o777 == 0o600


def test_an_error_of_another_file_is_not_attributed_to_the_output(tmp_path):
    with pytest.raises(FileNotFoundError, match="input"), write_atomically(tmp_path / "out.csv"):
        (tmp_path / "input.cli").read_bytes()
    assert list_names(tmp_path) == []


def fail_with_full_disk(_):
    raise OSError(errno.ENOSPC, "No space left on device")


@pytest.mark.parametrize("write", [fail_with_full_disk, lambda path: (path / "missing" / "file").touch()])
def test_an_error_of_the_output_names_it_and_keeps_the_old_file(tmp_path, write):
    (file := tmp_path / "out.csv").write_text("old")
    with pytest.raises(mp.FileError, match=r"out\.csv: cannot be written: No"), write_atomically(file) as path:
        write(path)
    assert (list_names(tmp_path), file.read_text()) == (["out.csv"], "old")


@pytest.mark.parametrize("name", ["SIGTERM", "SIGHUP"])
def test_a_termination_signal_leaves_no_temporary_directory(tmp_path, name):
    (tmp_path / "a.csv").write_text("old")
    script = f"""
import signal
from meltpool_fast._utils.files import write_atomically
signal.signal(signal.{name}, signal.SIG_DFL)
with write_atomically("a.csv") as first, write_atomically("b.csv"):
    first.write_text("new")
    signal.raise_signal(signal.{name})
"""
    assert subprocess.run([sys.executable, "-c", script], cwd=tmp_path).returncode == -signal.Signals[name]
    assert (list_names(tmp_path), (tmp_path / "a.csv").read_text()) == (["a.csv"], "old")


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_terminating_a_forked_child_keeps_the_parents_output(tmp_path):
    handler = signal.getsignal(signal.SIGTERM)
    with write_atomically(tmp_path / "out.csv") as temporary_path:
        temporary_path.write_text("new")
        child = multiprocessing.get_context("fork").Process(target=signal.raise_signal, args=[signal.SIGTERM])
        child.start()
        child.join()
    assert child.exitcode == -signal.SIGTERM
    assert (tmp_path / "out.csv").read_text() == "new"
    assert signal.getsignal(signal.SIGTERM) is handler
