"""Rollouts that the reference has compressed. Importing this module is slow, so do it on first use."""

import os
import tempfile
from pathlib import Path
from typing import IO

import zstandard

from appserver.protocol.errors import INTERNAL_ERROR, RpcError
from appserver.store.files.layout import RolloutFile
from appserver.support.files import replacing

CHUNK = 64 << 10


def plain_copy(file: RolloutFile) -> IO[bytes]:
    """A file without a name, for reading."""
    _decompress(file, plain := tempfile.TemporaryFile())  # noqa: SIM115  It lives as long as its log.
    return plain


def made_plain(file: RolloutFile) -> RolloutFile:
    """The file that takes its place, for writing."""
    plain = file._replace(path=file.path.removesuffix(".zst"))
    with replacing(Path(plain.path)) as target:
        _decompress(file, target)
    os.unlink(file.path)
    return plain


def _decompress(file: RolloutFile, target: IO[bytes]) -> None:
    """Frame by frame, since zstandard's readers take a file that was cut short for a whole one."""
    frame, unread = None, b""
    try:
        with open(file.path, "rb") as source:
            while data := unread or source.read(CHUNK):
                frame = frame or zstandard.ZstdDecompressor().decompressobj()
                target.write(frame.decompress(data))
                frame, unread = (None, frame.unused_data) if frame.eof else (frame, b"")
        if frame:
            raise zstandard.ZstdError("the file is cut short")
    except zstandard.ZstdError as error:
        raise RpcError(f"failed to read thread: {file.path}: {error}", INTERNAL_ERROR) from None
    target.flush()
