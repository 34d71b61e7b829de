import io
import random
import struct
import zlib

import pyarrow as pa
import pytest

from tickcore.errors import DataError
from tickcore.q.kxzipped import Compression, ZippedFile, ZippedStream, ZippedWriter

PLAIN = b"tick " * 40_000 + random.Random(0).randbytes(200_000)


def opened(stored):
    return ZippedFile(lambda offset, size: stored[offset : offset + size], len(stored), "file")


def zipped(plain, name, piece_bytes):
    out = io.BytesIO()
    writer = ZippedWriter(out.write, Compression.parse(name))
    for start in range(0, len(plain), piece_bytes):
        writer.append(plain[start : start + piece_bytes])
    writer.finish()
    return out.getvalue()


def wrapped(blocks, algorithm, size_bytes, block_bytes):
    body = b"kxzipped" + b"".join(blocks)
    trailer = struct.pack("<iBBxxqqq", 3, algorithm, 0, size_bytes, len(body), block_bytes)
    sizes = b"".join(struct.pack("<ii", len(block), algorithm) for block in blocks)
    return body + trailer + sizes + struct.pack("<q", len(blocks))


@pytest.mark.parametrize("name", ["gzip", "GZIP:1", "lz4", "lz4:9"])
def test_any_range_reads_back_however_it_was_fed(name):
    stored = zipped(PLAIN, name, len(PLAIN))
    assert stored == zipped(PLAIN, name, 9973)
    assert len(stored) < 0.6 * len(PLAIN)
    file = opened(stored)
    for start, size in [(0, 10**6), (131_071, 2), (262_144, 5), (399_999, 9), (400_000, 1)]:
        assert file.read(start, size) == PLAIN[start : start + size]


@pytest.mark.parametrize(("algorithm", "codec"), [(3, "snappy"), (4, "lz4_raw"), (5, "zstd")])
def test_blocks_from_another_compressor_are_read(algorithm, codec):
    blocks = [
        pa.compress(PLAIN[at : at + 65_536], codec, asbytes=True) for at in range(0, len(PLAIN), 65_536)
    ]
    assert opened(wrapped(blocks, algorithm, len(PLAIN), 65_536)).read(0, len(PLAIN)) == PLAIN
    with pytest.raises(DataError, match="block at byte 8 is damaged"):
        opened(wrapped(blocks[:1], algorithm, 100, 100)).read(0, 100)


def test_kdbs_lz4_file_streams_as_its_plain_form(corpus):
    with ZippedStream(opened((corpus / "kola/table.lz4.kxzip").read_bytes())) as stream:
        assert stream.read() == (corpus / "kola/table.plain").read_bytes()


def test_our_gzip_file_is_the_one_kdb_wrote(corpus):
    stored = (corpus / "dunnydon/hdb/2019.06.25/statsTab/volume").read_bytes()
    assert zipped(opened(stored).read(0, 10**7), "gzip:6", 1000) == stored


def test_a_cut_or_altered_file_is_an_error_or_the_right_bytes():
    plain = b"tick " * 50
    stored = zipped(plain, "gzip", 7)
    for size in range(8, len(stored)):
        with pytest.raises(DataError):
            opened(stored[:size])
    for at in range(8, len(stored)):
        try:
            assert opened(stored[:at] + bytes([stored[at] ^ 0x81]) + stored[at + 1 :]).read(0, 10**6) == plain
        except DataError as error:
            assert "file" in str(error)


def test_a_block_that_expands_past_its_size_is_refused():
    with pytest.raises(DataError, match="damaged"):
        opened(wrapped([zlib.compress(bytes(10**7))], 2, 16, 16)).read(0, 16)


def test_an_encrypted_file_says_so():
    with pytest.raises(DataError, match="encrypted"):
        opened(b"kxzippEd" + bytes(100))


@pytest.mark.parametrize("text", ["zip", "gzip:0", "lz4:x", "none:3"])
def test_an_unknown_compression_lists_the_known(text):
    with pytest.raises(ValueError, match="none, gzip"):
        Compression.parse(text)
