"""Cut a text file, plain or gzipped, into blocks of whole records in UTF-8."""

import codecs
import gzip
from collections.abc import Generator, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
lazy import charset_normalizer

from sitefit_shared.errors import InvalidData
from sitefit_worker.intake import limits

_TILE = 1 << 19
BLOCK_BYTES = 4 << 20
_ENCODINGS = frozendict({"utf_8": "UTF-8", "utf_16": "UTF-16", "cp1252": "Windows-1252"})


@dataclass(frozen=True, slots=True)
class Block:
    """`share_read` and `encoding` are those of the file up to the block's end."""

    data: bytes
    first_line: int
    lines: int
    is_last: bool
    share_read: float
    encoding: str

    def after(self, lines: int) -> Block:
        """The block without its first few lines."""
        cut = sum(map(len, self.head(lines)))
        return replace(
            self, data=self.data[cut:], first_line=self.first_line + lines, lines=self.lines - lines
        )

    def head(self, lines: int) -> Iterator[bytes]:
        start = 0
        for _ in range(min(lines, self.lines)):
            end = self.data.find(b"\n", start) + 1 or len(self.data)
            yield self.data[start:end]
            start = end


def count(data: bytes, sign: bytes) -> int:
    """`data.count(sign)`, five times as fast and without holding the interpreter's lock."""
    if sign not in data:
        return 0
    signs = np.frombuffer(data, np.uint8)
    return sum(int(np.count_nonzero(signs[i : i + _TILE] == sign[0])) for i in range(0, len(data), _TILE))


def read_blocks(path: Path) -> Generator[Block]:
    line, rest, encoding, decoder = 1, b"", "utf_8", None
    for chunk, is_last, share_read in _chunks(path):
        # ASCII is UTF-8 already, so decoding starts with the first chunk that has anything else.
        if not decoder and not chunk.isascii():
            decoder = codecs.getincrementaldecoder(encoding := _encoding_of(chunk))()
        if decoder:
            try:
                chunk = decoder.decode(chunk, is_last).removeprefix("\ufeff").encode()
            except UnicodeError:
                raise InvalidData("Its encoding changes part of the way in. Save it in UTF-8.") from None
        data = rest + (chunk if b"\n" in chunk else chunk.replace(b"\r", b"\n"))
        end = len(data) if is_last else _last_record_end(data)
        data, rest = data[:end], data[end:]
        if len(rest) > limits.MAX_LINE_BYTES:
            raise InvalidData(f"Line {line} is longer than {limits.MAX_LINE_BYTES >> 20} MiB.")
        if b"\0" in data:
            line += data[: data.index(b"\0")].count(b"\n")
            raise InvalidData(
                f"Line {line} has zero bytes, so it is damaged, or is not text. Export it again in UTF-8."
            )
        if data:
            lines = count(data, b"\n") + (not data.endswith(b"\n"))
            yield Block(data, line, lines, is_last, share_read, _ENCODINGS[encoding])
            line += lines


def _chunks(path: Path) -> Iterator[tuple[bytes, bool, float]]:
    """Runs of lines, each with whether it is the last, and the share of the file up to its end."""
    with path.open("rb") as raw:
        size = path.stat().st_size
        stream = gzip.GzipFile(fileobj=raw) if path.suffix.lower() == ".gz" else raw
        while chunk := stream.read(BLOCK_BYTES) + stream.readline(limits.MAX_LINE_BYTES):
            if stream is not raw:
                limits.check_unpacked(stream.tell(), raw.tell())
            yield chunk, not stream.peek(1), raw.tell() / max(size, 1)


def _encoding_of(lines: bytes) -> str:
    # In UTF-16 a line end has a second byte. And a table is noise to a judge of prose, so none is judged.
    match = charset_normalizer.from_bytes(
        lines + b"\n" * (len(lines) % 2), steps=1, chunk_size=1, threshold=100, cp_isolation=[*_ENCODINGS]
    ).best()
    if match is None:
        raise InvalidData("It is not text in UTF-8, UTF-16 or Windows-1252. Save it as CSV in UTF-8.")
    return match.encoding


def _last_record_end(data: bytes) -> int:
    """The end of the last line that does not lie within a quoted cell."""
    last = end = data.rfind(b"\n") + 1
    quotes = count(data, b'"') - data.count(b'"', end)
    for _ in range(1000):
        if quotes % 2 == 0:
            return end
        start = data.rfind(b"\n", 0, end - 1) + 1
        quotes -= data.count(b'"', start, end)
        end = start
    # No cell has so many lines. The odd quote is a stray one, as in 5'11".
    return last
