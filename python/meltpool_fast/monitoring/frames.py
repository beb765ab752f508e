"""Reads camera frames in batches from arrays, stacks and directories."""

import logging
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import batched, groupby
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import ArrayLike, NDArray
lazy import tifffile
lazy from PIL import Image, ImageSequence, UnidentifiedImageError

from meltpool_fast._utils.files import PathLike, to_path
from meltpool_fast._utils.threads import map_in_threads
from meltpool_fast.exceptions import FileError, InputError
from meltpool_fast.io.byte_source import ByteSource, make_natural_sort_key

type FrameSource = PathLike | NDArray[Any] | Iterable[ArrayLike]
type Frame = NDArray[Any]  # [row][column]
type FrameBatch = NDArray[Any]  # [frame][row][column]

MAX_FRAME_PIXELS = 1 << 26
_BATCH_PIXELS = 1 << 22
_MAX_PENDING_TASKS = 16
_TIFF_SUFFIXES = (".tif", ".tiff")
_COMPRESSED_SUFFIXES = (".png", ".jpg", ".jpeg")
_IMAGE_SUFFIXES = (*_COMPRESSED_SUFFIXES, ".bmp", ".pgm", *_TIFF_SUFFIXES)


def iterate_batches(source: FrameSource, threads: int | None) -> Iterator[FrameBatch]:
    """Yield grayscale batches, each valid until the next is requested. Color is reduced to its brightest channel."""
    if isinstance(source, np.ndarray):
        yield from _split_stack(lambda: source)
    elif not isinstance(source, str | os.PathLike):
        if not isinstance(source, Iterable):
            raise InputError(f"`frames` must be an array, a path or an iterable, not {type(source).__name__}")
        yield from _collect_batches(map(_to_gray_frame, source))
    elif to_path(source).is_dir():
        yield from _collect_batches(_read_directory(Path(source), threads))
    elif (suffix := Path(ByteSource.from_file(source).label).suffix.lower()) == ".npy":
        with _wrap_read_errors(source):
            # Mapping the file again for each batch releases the pages of the earlier batches.
            yield from _split_stack(lambda: np.lib.format.open_memmap(source, mode="r"))
    elif suffix in _IMAGE_SUFFIXES:
        yield from _collect_batches(_read_image_file(os.fspath(source)))
    else:
        raise FileError(f"{source}: is not .npy, {', '.join(_IMAGE_SUFFIXES)} or a directory: export a video to images")


def _split_stack(get_stack: Callable[[], NDArray[Any]]) -> Iterator[FrameBatch]:
    if len(shape := get_stack().shape) == 2:
        yield _to_grayscale(get_stack()[None])
        return
    if len(shape) not in (3, 4) or (len(shape) == 3 and shape[2] in (3, 4)):
        raise InputError(f"a stack must be [frame][row][column] or [frame][row][column][color], but has shape {shape}")
    batch_size = _compute_batch_size(shape[1] * shape[2])
    for start in range(0, shape[0], batch_size):
        yield _to_grayscale(get_stack()[start : start + batch_size])


def _read_directory(directory: Path, threads: int | None) -> Iterator[Frame]:
    with _wrap_read_errors(directory):
        names = [name for name in os.listdir(directory) if name.lower().endswith(_IMAGE_SUFFIXES) and name[0] != "."]  # noqa: PTH208
    if not names:
        raise FileError(f"{directory}: contains no frames ({', '.join(_IMAGE_SUFFIXES)})")
    if len(suffixes := {name.rpartition(".")[2].lower() for name in names}) > 1:
        raise FileError(f"{directory}: mixes {' and '.join(sorted(suffixes))} images: remove those that are not frames")
    # Paths are strings here, because constructing a Path takes a tenth of the time of reading a frame.
    files = [f"{directory}{os.sep}{name}" for name in sorted(names, key=make_natural_sort_key)]
    first = next(_read_image_file(files[0]))

    def read_files(chunk: Iterable[str]) -> Iterator[Frame]:
        for file in chunk:
            for frame in _read_image_file(file):
                if (frame.shape, frame.dtype) != (first.shape, first.dtype):
                    raise FileError(f"{file}: has shape {frame.shape} and type {frame.dtype}, unlike the first frame")
                yield frame

    if not files[0].lower().endswith(_COMPRESSED_SUFFIXES):
        yield from read_files(files)
        return
    # Decompression takes several times as long as the measurement, and releases the GIL.
    tasks = batched(files, _compute_batch_size(4 * first.size), strict=False)
    for chunks in batched(tasks, _MAX_PENDING_TASKS, strict=False):
        yield from (*frames for frames in map_in_threads(lambda chunk: list(read_files(chunk)), chunks, threads))


def _read_image_file(file: str) -> Iterator[Frame]:
    decode = _decode_tiff if file.lower().endswith(_TIFF_SUFFIXES) else _decode_with_pillow
    with _wrap_read_errors(file), open(file, "rb") as stream:  # noqa: PTH123
        yield from map(_to_gray_frame, decode(stream))


def _decode_tiff(stream: BinaryIO) -> Iterator[NDArray[Any]]:
    with _raise_logged_errors(logging.getLogger("tifffile")), tifffile.TiffFile(stream) as tiff:
        first = tiff.pages.first
        _compute_batch_size(first.imagelength * first.imagewidth)  # Rejects an oversized frame before decoding it.
        # Later pages reuse the first page's layout, which is several times faster than reading all their tags.
        tiff.pages.useframes = True
        is_gray_or_rgb = first.photometric in (tifffile.PHOTOMETRIC.MINISBLACK, tifffile.PHOTOMETRIC.RGB)
        if len(tiff.pages) < (frame_count := (tiff.imagej_metadata or {}).get("images", 0)):
            # In a file over 4 GB, ImageJ writes tags for the first frame only, and the others follow it contiguously.
            tiff.filehandle.seek(first.dataoffsets[0])
            dtype = np.dtype(first.dtype).newbyteorder(tiff.byteorder)
            yield from (tiff.filehandle.read_array(dtype, first.size).reshape(first.shape) for _ in range(frame_count))
        elif is_gray_or_rgb and first.compression not in (tifffile.COMPRESSION.LZW, tifffile.COMPRESSION.JPEG):
            for page in tiff.pages:
                yield np.moveaxis(page.asarray(), 0, -1) if first.axes == "SYX" else page.asarray()
        else:
            yield from _decode_with_pillow(stream)


def _decode_with_pillow(stream: BinaryIO) -> Iterator[NDArray[Any]]:
    try:
        with Image.open(stream, formats=("PNG", "BMP", "JPEG", "PPM", "TIFF")) as image:
            for page in ImageSequence.Iterator(image) if getattr(image, "is_animated", False) else [image]:
                if page.mode == "I" and page.format != "TIFF":
                    yield np.asarray(page).astype(np.uint16)
                else:
                    yield np.asarray(page if page.mode[0] in "IF" or page.mode in ("L", "RGB") else page.convert("RGB"))
    except UnidentifiedImageError:
        raise InputError("it is not an image") from None


@contextmanager
def _wrap_read_errors(file: PathLike) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # NumPy, Pillow and tifffile raise over a dozen exception types for corrupt data.
        raise FileError(f"{file}: cannot be read as frames: {getattr(error, 'strerror', None) or error}") from None


@contextmanager
def _raise_logged_errors(logger: logging.Logger) -> Iterator[None]:
    """tifffile only logs an error for a truncated stack, which would silently drop frames."""

    def filter_record(record: logging.LogRecord) -> bool:
        if record.levelno >= logging.ERROR:
            raise InputError(f"it is corrupt or truncated: {record.getMessage()}")
        return False

    logger.addFilter(filter_record)
    try:
        yield
    finally:
        logger.removeFilter(filter_record)


def _collect_batches(frames: Iterator[Frame]) -> Iterator[FrameBatch]:
    for (shape, dtype), group in groupby(frames, lambda frame: (frame.shape, frame.dtype)):
        batch, count = np.empty((_compute_batch_size(shape[0] * shape[1]), *shape), dtype), 0
        for frame in group:
            batch[count] = frame  # Copied immediately, because a camera driver may reuse its buffer.
            if not (count := (count + 1) % len(batch)):
                yield batch
        if count:
            yield batch[:count]


def _compute_batch_size(frame_pixels: int) -> int:
    if not 0 < frame_pixels <= MAX_FRAME_PIXELS:
        raise InputError(f"a frame has {frame_pixels:,} pixels, but must have from 1 to {MAX_FRAME_PIXELS:,}")
    return max(_BATCH_PIXELS // frame_pixels, 1)


def _to_gray_frame(frame: ArrayLike) -> Frame:
    try:
        array = np.asarray(frame)
    except ValueError as error:
        raise InputError(f"a frame is not an array: {error}") from None
    return np.asarray(_to_grayscale(array[None])[0])


def _to_grayscale(batch: NDArray[Any]) -> FrameBatch:
    if batch.dtype.kind not in "buif":
        raise InputError(f"frames must contain numbers, not {batch.dtype}")
    if batch.ndim == 4 and batch.shape[3] in (1, 3, 4):
        channels = [batch[..., channel] for channel in range(min(batch.shape[3], 3))]
        return np.asarray(np.maximum.reduce(channels))
    if batch.ndim != 3:
        raise InputError(f"a frame must be [row][column] or [row][column][color], but has shape {batch.shape[1:]}")
    _compute_batch_size(batch.shape[1] * batch.shape[2])
    return batch
