"""The library, the test vector and a reader that follows docs/image-format.md all agree."""

import base64
import tomllib

import pytest
from cryptography.exceptions import InvalidTag

from tests.efs.store import build, reader

VECTOR = tomllib.loads((build.ROOT / "tests/vectors/image.toml").read_text())
PASSPHRASE = VECTOR["passphrase"].encode()


def vector_image():
    data = bytearray(VECTOR["size"])
    for number, text in VECTOR["blocks"].items():
        block = base64.b64decode(text)
        data[int(number) * reader.BLOCK : int(number) * reader.BLOCK + len(block)] = block
    return data


def described(image):
    return {
        path.decode(): {
            "mode": record.mode,
            "links": record.links,
            "size": record.size,
            "pages": {str(number): page.strip(b"\0").decode() for number, page in pages.items()},
        }
        for path, (record, pages) in image.files.items()
    }


def assert_is_the_sample(image):
    assert described(image) == VECTOR["files"]
    hello = image.files[b"/hello.txt"][0]
    assert (hello.user, hello.group) == (1000, 100)
    assert (hello.atime, hello.atime_ns, hello.mtime, hello.mtime_ns) == (-1, 2, 3, 4)
    assert (hello.ctime, len(image.orphans)) == (1_700_000_000, 1)
    assert (image.commit.limit, image.commit.anchored) == (4096, 1)


def test_the_reader_decodes_the_vector():
    image = reader.Image(bytes(vector_image()), PASSPHRASE)
    assert image.header_key.hex() == VECTOR["header_key"]
    assert image.commit_bytes == bytes.fromhex(VECTOR["commit"])
    assert image.anchor.hex() == VECTOR["anchor"]
    assert sorted(image.used) == sorted(map(int, VECTOR["blocks"]))
    assert_is_the_sample(image)


@pytest.mark.parametrize("block", [int(number) for number in VECTOR["blocks"]][2:])
def test_the_reader_authenticates_each_page(block):
    data = vector_image()
    data[block * reader.BLOCK] ^= 1
    with pytest.raises(InvalidTag):
        reader.Image(bytes(data), PASSPHRASE)


def test_the_library_opens_the_vector(program, tmp_path):
    (tmp_path / "sample.img").write_bytes(vector_image())
    (tmp_path / "anchor").write_bytes(bytes.fromhex(VECTOR["anchor"]))
    build.run(program, "read_sample", tmp_path)


def test_the_reader_decodes_what_the_library_writes(program, tmp_path):
    build.run(program, "write_sample", tmp_path)
    before = reader.Image((tmp_path / "keyed.img").read_bytes(), b"0123456789abcdef" * 2)
    after = reader.Image((tmp_path / "sample.img").read_bytes(), PASSPHRASE)
    assert_is_the_sample(before)
    assert_is_the_sample(after)
    assert after.anchor == (tmp_path / "anchor").read_bytes()
    assert after.commit.previous == before.commit.stamp
