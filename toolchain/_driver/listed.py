"""Lets the output of -S carry the assembly that it was made from, in comments at its end.

A link needs that to make a policy 2 object again for policy 1. Once the text above has been edited,
the comments no longer stand for it, and are ignored.
"""

import base64
import binascii
import hashlib

from occlum_verify.toolchain._source import Source, unpack

_HEADING = "# For a link that needs policy 1, this is what occlum-cc rewrote. The text above is "


def _digest(text: str) -> str:
    return hashlib.blake2b(text.encode(errors="surrogateescape"), digest_size=10).hexdigest()


def with_source(text: str, source: Source) -> str:
    lines = base64.encodebytes(source.pack()).decode().splitlines()
    return f"{text}{_HEADING}{_digest(text)}\n" + "".join(f"# {line}\n" for line in lines)


def source_of(listed: str) -> Source | None:
    text, _, rest = listed.rpartition(_HEADING)
    digest, _, comments = rest.partition("\n")
    if not text or digest != _digest(text):
        return None
    try:
        return unpack(base64.b64decode(comments.replace("# ", "").replace("\n", ""), validate=True))
    except (binascii.Error, ValueError):
        return None
