"""Reads back what an offline W&B run would upload."""

import json
import struct

from wandb.proto.wandb_internal_pb2 import Record

_BLOCK, _HEADER = 32768, 7  # the file is a LevelDB log


def records(path):
    data, position, pending = path.read_bytes(), _HEADER, b""
    while position + _HEADER <= len(data):
        if _BLOCK - position % _BLOCK < _HEADER:
            position += _BLOCK - position % _BLOCK
            continue
        _, length, kind = struct.unpack_from("<IHB", data, position)
        pending += data[position + _HEADER : position + _HEADER + length]
        position += _HEADER + length
        if kind in (1, 4):  # a whole record, or its last piece
            yield Record.FromString(pending)
            pending = b""


def offline_records(folder, kind):
    paths = sorted(folder.glob("wandb/offline-run-*/*.wandb"))
    return [
        getattr(record, kind) for path in paths for record in records(path) if record.HasField(kind)
    ]


def offline_history(folder):
    rows = offline_records(folder, "history")
    return [
        {item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in row.item}
        for row in rows
    ]
