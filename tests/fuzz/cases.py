"""Writing the fuzz targets' inputs. The field numbers are those in fuzz_*.c."""

import hashlib
from enum import IntEnum
from pathlib import Path

LARGEST = 1 << 16
Model = IntEnum(
    "Model", "MODEL SEED MODE OUTPUT SHAPE CONSTANT CUT PREPROCESS INDEX DATA STATE RANGES"
)
UNOPTIMIZED, DESCRIBES, THROUGH_NETWORK, REFITS = 4, 8, 16, 64


def varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def read_varint(data, at):
    """The number, and where it ends."""
    if data[at] < 128:
        return data[at], at + 1
    rest, end = read_varint(data, at + 1)
    return data[at] & 127 | rest << 7, end


def encode(fields):
    """`fields` maps numbers to an int, text, bytes, None, or a list of those."""
    message = b""
    for number, values in fields.items():
        for value in values if isinstance(values, list) else [values]:
            if isinstance(value, int):
                message += varint(number << 3) + varint(value)
            elif value is not None:
                data = value.encode() if isinstance(value, str) else value
                message += varint(number << 3 | 2) + varint(len(data)) + data
    return message


def spans(message):
    """Each field's number, and where its payload starts and ends."""
    at = 0
    while at < len(message):
        key, start = read_varint(message, at)
        if key & 7 == 2:
            size, start = read_varint(message, start)
            at = start + size
        else:
            at = start + {1: 8, 5: 4}[key & 7] if key & 7 else read_varint(message, start)[1]
        yield key >> 3, start, at


def save(folder, fields):
    case = encode(fields)
    if len(case) <= LARGEST:
        Path(folder).mkdir(parents=True, exist_ok=True)
        Path(folder, hashlib.sha256(case).hexdigest()[:16]).write_bytes(case)


def without_checksums(index):
    """A checkpoint's index as it is when every CRC is 0, which it is in the fuzz targets."""
    index, zero = bytearray(index), (0xA282EAD8).to_bytes(4, "little")

    def clear_block(handle):
        """Gives the block's values, each as where it starts and ends."""
        at, handle = read_varint(index, handle)
        size, _ = read_varint(index, handle)
        end = at + size
        index[end + 1 : end + 5] = zero
        end -= 4 * (int.from_bytes(index[end - 4 : end], "little") + 1)
        values = []
        while at < end:
            added, at = read_varint(index, read_varint(index, at)[1])
            size, at = read_varint(index, at)
            values.append((at + added, at := at + added + size))
        return values

    footer = len(index) - 48
    clear_block(footer)
    for handle, _ in clear_block(read_varint(index, read_varint(index, footer)[1])[1]):
        for start, end in clear_block(handle):
            for number, at, _ in spans(index[start:end]):
                if number == 6:
                    index[start + at : start + at + 4] = zero
    return bytes(index)
