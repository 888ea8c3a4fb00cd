"""Fragmented MP4, as HLS and DASH keep it: one small file with the header, and segments that cannot be read alone."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from difflib import SequenceMatcher
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO

from tabcap import SetupError

HEADER_BYTES = 2**16  # at most
_SEGMENT_BOXES = (b"styp", b"moof", b"sidx", b"emsg", b"prft")


def is_header(path: Path) -> bool:
    start = _start_of(path, HEADER_BYTES)
    is_small_movie = start[4:8] == b"ftyp" and len(start) < HEADER_BYTES
    return is_small_movie and b"mvex" in start and b"moof" not in start and b"mdat" not in start


class Headers:
    """It looks through each folder once."""

    def __init__(self) -> None:
        self._found: dict[Path, list[Path]] = {}

    def of(self, path: Path) -> Path | None:
        """None for a file that is no segment. Of several streams' headers, the one that is named most alike."""
        if _start_of(path, 8)[4:] not in _SEGMENT_BOXES:
            return None
        headers = self._in(path.parent) or self._in(path.parent.parent)
        if not headers:
            raise SetupError(
                f'video "{path}" is a segment of a fragmented MP4, and its header, such as init.mp4, is not beside it; '
                "put it there, or join the files: cat init.mp4 *.m4s > whole.mp4"
            )
        return max(headers, key=lambda header: SequenceMatcher(None, header.stem, path.stem).ratio())

    def _in(self, folder: Path) -> list[Path]:
        if folder not in self._found:
            paths = [*folder.glob("*.[mM][pP]4"), *folder.glob("*.[mM]4[sSvV]")]
            self._found[folder] = sorted(filter(is_header, paths))
        return self._found[folder]


@contextmanager
def joined(header: Path, segment: Path) -> Iterator[IO[bytes]]:
    with TemporaryFile() as whole:
        for path in (header, segment):
            with path.open("rb") as part:
                shutil.copyfileobj(part, whole)
        whole.seek(0)
        yield whole


def _start_of(path: Path, size: int) -> bytes:
    with suppress(OSError), path.open("rb") as file:
        return file.read(size)
    return b""
