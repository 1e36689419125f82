"""Zip files, which both NumPy and torch write."""

import lzma
import zipfile
import zlib
from pathlib import Path

from mmps.limits import check_unpacked

#: What zipfile raises on damage. RuntimeError is for a member marked as encrypted or of a new kind.
ZIP_ERRORS = (
    *(zipfile.BadZipFile, zlib.error, lzma.LZMAError),
    *(EOFError, OSError, OverflowError, RuntimeError, ValueError),
)


def checked_archive(path: Path) -> zipfile.ZipFile:
    """Open a zip file that is within the limits. No member yields more than it declares."""
    with zipfile.ZipFile(path) as archive:
        check_unpacked(path, sum(member.file_size for member in archive.infolist()))
    return zipfile.ZipFile(path)
