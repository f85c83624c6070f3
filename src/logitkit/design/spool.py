"""Keep a stream's blocks in a temporary file, so that a long fit reads and encodes them once."""

import pickle
import shutil
import tempfile
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from typing import IO

from logitkit.tables.chunks import Chunk, Chunks, Part, Step, after_steps

# The temporary file that caches the chunks may take this share of its folder's free space.
SHARE_OF_FREE_SPACE = 0.5


class _File:
    """Chunks, in a file that has no name and that threads share."""

    def __init__(self, file: IO[bytes], room: float) -> None:
        self._file, self._room, self._end, self._lock = file, room, 0, threading.Lock()

    def write(self, chunk: Chunk) -> tuple[int, int] | None:
        """Return where the chunk starts and its length, or None from when the file is full."""
        if not self._room:
            return None
        data = pickle.dumps(chunk, pickle.HIGHEST_PROTOCOL)
        with self._lock:
            with suppress(OSError):  # another program may have filled the disk meanwhile
                start = self._file.seek(self._end)
                if start + len(data) <= self._room and self._file.write(data) == len(data):
                    self._end += len(data)
                    return start, len(data)
            self._room = 0
        return None

    def read(self, start: int, length: int) -> Chunk:
        with self._lock:
            self._file.seek(start)
            data = self._file.read(length)
        chunk: Chunk = pickle.loads(data)
        return chunk


@dataclass
class _SpooledPart:
    """A part after its steps. It is read from `file` if it is all there, and otherwise afresh."""

    part: Part
    steps: tuple[Step, ...]
    file: _File | None
    places: list[tuple[int, int]] = field(default_factory=list)

    def __iter__(self) -> Iterator[Chunk]:
        if (file := self.file) and self.places:
            yield from (file.read(*place) for place in self.places)
            return
        places = []
        for chunk in after_steps(self.steps, self.part):
            places.append(file.write(chunk) if file else None)
            yield chunk
        if None not in places:
            self.places = [place for place in places if place]


@contextmanager
def spooled(chunks: Chunks) -> Iterator[Chunks]:
    """Yield the same chunks, kept on disk as far as there is room until the block ends."""
    with ExitStack() as stack:
        file = None
        # If no temporary file can be made, each pass reads the source again, which is only slower.
        with suppress(OSError):
            room = SHARE_OF_FREE_SPACE * shutil.disk_usage(tempfile.gettempdir()).free
            file = _File(stack.enter_context(tempfile.TemporaryFile(buffering=0)), room)
        parts = [_SpooledPart(part, chunks.steps, file) for part in chunks.parts]
        try:
            yield Chunks(parts)
        finally:
            for part in parts:
                part.file = None
