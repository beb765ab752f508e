"""Writes a data set so that it can be resumed after a kill, a crash or a full disk at any moment."""

import json
import os
from collections.abc import Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import pyarrow
from filelock import FileLock, Timeout

from meltpool_fast._utils.files import PathLike, make_directory, to_path
from meltpool_fast.exceptions import FileError
from meltpool_fast.execution import data_set
from meltpool_fast.execution.data_set import DataSet, get_maps_file, is_data_set, list_point_files
from meltpool_fast.execution.data_set_encoding import EncodedBatch, encode_table

# Parquet readers skip names that begin with a dot. The temporary name is fixed, so a killed job leaves only one such
# file, which the resumed job removes.
_LOCK_NAME, _TEMPORARY_NAME = ".meltpool-lock", ".meltpool-partial"
RESTART_HINT = "choose another directory, or delete this one to start again"


class DataSetWriter:
    """Writes into a locked directory. A batch is complete once its maps file exists, which is written last."""

    def __init__(self, directory: Path, settings: dict[str, Any], layer_count: int, executor: Executor) -> None:
        self.directory, self._executor = directory, executor
        header = {"format": data_set.FORMAT, "version": data_set.FORMAT_VERSION, "layer_count": layer_count}
        self._manifest = json.dumps(header | {"settings": settings}, indent=1)
        self._pending: Future[None] | None = None
        self.existing = DataSet(directory) if is_data_set(directory) else None
        if self.existing:
            self._require_same_settings(self.existing.settings, json.loads(self._manifest)["settings"])

    def add_batch(self, batch: EncodedBatch) -> None:
        """Write `batch` in the background while the next is computed. A failure is raised by the next call."""
        self._wait_for_pending()
        self._pending = self._executor.submit(self._write_batch, batch, is_first=not self._pending)

    def write_summary(self, table: pyarrow.Table) -> None:
        self._wait_for_pending()
        self._write_file(self.directory / data_set.SUMMARY_NAME, encode_table(table))

    def _wait_for_pending(self) -> None:
        if self._pending:
            self._pending.result()

    def _write_batch(self, batch: EncodedBatch, is_first: bool) -> None:
        # Deferred until there is a batch, so that a job that fails at once does not bind the directory to its settings.
        if is_first:
            self._initialize_directory()
        files = list_point_files(self.directory, batch.batch_index, len(batch.point_files))
        for file, data in zip(files, batch.point_files, strict=True):
            self._write_file(file, data)
        self._write_file(get_maps_file(self.directory, batch.batch_index), batch.maps_file)

    def _initialize_directory(self) -> None:
        directory, existing = self.directory, self.existing
        if not existing:
            self._write_file(directory / data_set.MANIFEST_NAME, self._manifest.encode())
            return
        # The remains of incomplete batches would otherwise be read together with their replacements.
        valid = {*(get_maps_file(directory, index), *existing.list_point_files(index)) for index in existing.records}
        patterns = (data_set.SUMMARY_NAME, data_set.MAPS_GLOB, data_set.POINTS_GLOB)
        for file in [file for pattern in patterns for file in directory.glob(pattern) if file not in valid]:
            with _translate_errors(file):
                file.unlink(missing_ok=True)

    def _write_file(self, file: Path, data: bytes | pyarrow.Buffer) -> None:
        temporary_path = self.directory / _TEMPORARY_NAME
        with _translate_errors(file):
            temporary_path.unlink(missing_ok=True)
            with temporary_path.open("xb") as stream:
                stream.write(data)
                stream.flush()
                # Otherwise a crash could leave the name without the data, and a network disk could be full unnoticed.
                os.fsync(stream.fileno())
                # The kernel then reuses the same few pages of its cache, which is up to five times as fast.
                if hasattr(os, "posix_fadvise"):
                    os.posix_fadvise(stream.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
            file.parent.mkdir(exist_ok=True)
            temporary_path.replace(file)

    def _require_same_settings(self, stored: dict[str, Any], requested: dict[str, Any]) -> None:
        for name in requested | stored:
            if (old := stored.get(name)) != (new := requested.get(name)):
                if isinstance(old, dict) and isinstance(new, dict):
                    self._require_same_settings(old, new)
                raise FileError(f"{self.directory}: holds a run whose {name} is {old}, not {new}: {RESTART_HINT}")


@contextmanager
def _translate_errors(file: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        advice = "the completed layers are kept, and the same run resumes from them"
        raise FileError(f"{file}: cannot be written: {error.strerror or error}; {advice}") from error


@contextmanager
def open_data_set_writer(path: PathLike, settings: dict[str, Any], layer_count: int) -> Iterator[DataSetWriter]:
    is_new, directory = not to_path(path).exists(), make_directory(path)
    try:
        if not is_data_set(directory) and any(directory.glob("[!.]*")):
            raise FileError(f"{directory}: is not a data set, and holds other files: choose a new or empty directory")
        with _lock_directory(directory), ThreadPoolExecutor(1) as executor:
            yield DataSetWriter(directory, settings, layer_count, executor)
    finally:
        if is_new:
            with suppress(OSError):  # It is removed only if it is empty.
                directory.rmdir()


@contextmanager
def _lock_directory(directory: Path) -> Iterator[None]:
    """The operating system releases the lock however the process ends, so it is never stale."""
    lock = FileLock(directory / _LOCK_NAME, blocking=False, thread_local=False)
    try:
        lock.acquire()
    except Timeout:
        raise FileError(f"{directory}: another run is writing it") from None
    except OSError as error:
        raise FileError(f"{directory}: cannot be locked for writing: {error.strerror or error}") from None
    try:
        yield
    finally:
        with suppress(OSError):
            (directory / _TEMPORARY_NAME).unlink(missing_ok=True)
        lock.release()
        if not is_data_set(directory):
            (directory / _LOCK_NAME).unlink(missing_ok=True)
