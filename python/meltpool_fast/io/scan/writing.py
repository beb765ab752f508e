"""Writes a path or a build as a scan file."""

from meltpool_fast._utils.files import PathLike, reject_overwrite, to_path, write_atomically
from meltpool_fast._utils.validation import validate_flag
from meltpool_fast.exceptions import InputError, MissingSettingError
from meltpool_fast.io.scan.registry import FORMATS, find_format_by_suffix, validate_format
from meltpool_fast.scan.build import Build
from meltpool_fast.scan.path import ScanPath
lazy from meltpool_fast.io.scan.export import ExportContext


def write(
    scan: ScanPath | Build, file: PathLike, *, format: str | None = None, keep_timing: bool = True
) -> tuple[str, ...]:
    """Write a scan file one layer at a time, and return a warning for each thing that the format cannot hold.

    A scan that was read from a file of the same format keeps that file's unchanged fields.

    Args:
        scan: The path or build to write.
        file: The output file, which appears only when it is complete.
        format: The format name, such as "ovf". By default, the suffix of `file` selects it.
        keep_timing: Whether a loss that changes the scan's energy or timing is an error. Otherwise it is a warning.
    """
    scan_format, keep_timing = FORMATS[resolve_output_format(file, format)], validate_flag("keep_timing", keep_timing)
    if not isinstance(scan, ScanPath | Build):
        raise InputError(f"{file}: only a ScanPath or a Build can be written, and this is a {type(scan).__name__}")
    if not len(scan):
        raise InputError(f"{file}: there are no vectors to write")
    build = scan if isinstance(scan, Build) else Build([scan.layer], {scan.layer: scan}.__getitem__)
    context = ExportContext(build, str(file), scan_format.title, scan_format.capabilities, keep_timing)
    reject_overwrite(file, context.source.path if context.source else None)
    with write_atomically(file) as temporary_path:
        scan_format.write(context, temporary_path)
    return tuple(context.warnings)


def resolve_output_format(file: PathLike, format: str | None, keyword: str = "format") -> str:
    """Return the name of the format that `write` would use. Errors refer to `format` as `keyword`."""
    writable = ", ".join(name for name, scan_format in FORMATS.items() if scan_format.is_writable)
    suffix = to_path(file).suffix
    if (name := find_format_by_suffix(suffix) if format is None else validate_format(format, keyword)) is None:
        raise MissingSettingError(f"{file}: its suffix names no format", f"`{keyword}` as one of {writable}")
    if not FORMATS[name].is_writable:
        raise InputError(f"{file}: {FORMATS[name].title} files are only read; these can be written: {writable}")
    return name
