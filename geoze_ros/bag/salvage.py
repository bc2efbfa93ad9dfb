"""The messages of a bag file that has no index or was cut off, from its start to where it ends or breaks."""

from __future__ import annotations

import bz2
import io
import sqlite3
import struct
import tempfile
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

import lz4.frame
import zstandard
from mcap.records import Channel, Message, Schema
from mcap.stream_reader import StreamReader

# Topic, message type, time of recording in nanoseconds, serialised message.
Record = tuple[str, str, int, bytes]

SUFFIXES = (".mcap", ".db3", ".bag", ".active", ".zstd")
ROS1_SUFFIXES = (".bag", ".active")  # a recorder that is killed leaves NAME.bag.active
_ROS1_MESSAGE, _ROS1_CHUNK, _ROS1_CONNECTION = b"\x02", b"\x05", b"\x07"
_ROS1_CODECS = {b"bz2": bz2.BZ2Decompressor, b"lz4": lz4.frame.LZ4FrameDecompressor}


def scan(path: Path) -> Iterator[Record]:
    """Raises, with whatever the format's library raises, where the file breaks."""
    if path.suffix == ".zstd":
        with tempfile.TemporaryDirectory() as folder:
            with path.open("rb") as packed, Path(folder, path.stem).open("wb") as plain:
                zstandard.ZstdDecompressor().copy_stream(packed, plain)
            yield from scan(Path(folder, path.stem))
        return
    for topic, kind, time, raw in {".mcap": _mcap, ".db3": _sqlite, ".bag": _ros1, ".active": _ros1}[path.suffix](path):
        is_packed = path.suffix not in ROS1_SUFFIXES and raw.startswith(zstandard.FRAME_HEADER)
        yield topic, kind, time, zstandard.ZstdDecompressor().decompressobj().decompress(raw) if is_packed else raw


def _mcap(path: Path) -> Iterator[Record]:
    kinds, channels = {}, {}
    with path.open("rb") as file:
        for record in StreamReader(file).records:
            if isinstance(record, Schema):
                kinds[record.id] = record.name
            elif isinstance(record, Channel):
                channels[record.id] = record.topic, kinds.get(record.schema_id, "")
            elif isinstance(record, Message):
                yield *channels[record.channel_id], record.log_time, record.data


def _sqlite(path: Path) -> Iterator[Record]:
    with closing(sqlite3.connect(f"{path.resolve().as_uri()}?mode=ro", uri=True)) as database:
        database.execute("PRAGMA writable_schema = ON")  # lets SQLite read a file shorter than its header says
        topics = {key: (name, kind) for key, name, kind in database.execute("SELECT id, name, type FROM topics")}
        # One at a time and by number: the last rows' pages are the missing ones.
        row, query = 0, "SELECT id, topic_id, timestamp, data FROM messages WHERE id > ? ORDER BY id LIMIT 1"
        while found := database.execute(query, (row,)).fetchone():
            row, topic, time, raw = found
            yield *topics[topic], time, raw


def _ros1(path: Path) -> Iterator[Record]:
    connections = {}
    with path.open("rb") as file:
        if file.readline(20) != b"#ROSBAG V2.0\n":
            raise ValueError("it is not a ROS 1 bag")
        for header, data in _ros1_records(file):
            if header[b"op"] == _ROS1_CONNECTION:
                kind = _ros1_fields(data)[b"type"].decode().replace("/", "/msg/")
                connections[header[b"conn"]] = header[b"topic"].decode(), kind
            elif header[b"op"] == _ROS1_MESSAGE:
                seconds, nanoseconds = struct.unpack("<II", header[b"time"])
                yield *connections[header[b"conn"]], seconds * 10**9 + nanoseconds, data


def _ros1_records(stream: Any) -> Iterator[tuple[dict[bytes, bytes], bytes]]:
    while header := _ros1_fields(_sized(stream)):
        data = _sized(stream)
        if header[b"op"] != _ROS1_CHUNK:
            yield header, data
        elif header[b"compression"] in _ROS1_CODECS:
            # The chunk that was being written has no size yet.
            yield from _ros1_records(
                io.BytesIO(_ROS1_CODECS[header[b"compression"]]().decompress(data or stream.read()))
            )
        else:
            yield from _ros1_records(io.BytesIO(data))


def _ros1_fields(data: bytes) -> dict[bytes, bytes]:
    stream = io.BytesIO(data)
    return {name: value for name, _, value in (field.partition(b"=") for field in iter(lambda: _sized(stream), b""))}


def _sized(stream: Any) -> bytes:
    return stream.read(int.from_bytes(stream.read(4), "little"))
