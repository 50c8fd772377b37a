"""The vocabulary of HTTP/2: frames, flags, settings and errors."""

import struct
from enum import IntEnum

PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
HEADER = struct.Struct(">IBI")
"""A frame's length and type in one word, its flags, and its stream."""
WORD = struct.Struct(">I")
SETTING = struct.Struct(">HI")
LARGEST = 2**31 - 1
"""Of stream ids and of windows. It also masks the reserved bit beside them."""
FRAME_SIZE = 16_384
"""The payload that every peer takes. We neither send nor take more."""
LARGEST_FRAME_SIZE = 2**24 - 1
FIRST_WINDOW = 65_535

# Plain numbers, since an enum's members are slow to look up.
DATA = 0
HEADERS = 1
PRIORITY = 2
RST_STREAM = 3
SETTINGS = 4
PUSH_PROMISE = 5
PING = 6
GOAWAY = 7
WINDOW_UPDATE = 8
CONTINUATION = 9

END_STREAM = 0x01
ACK = 0x01
END_HEADERS = 0x04
PADDED = 0x08
HAS_PRIORITY = 0x20

PRIORITY_SIZE = 5
FIXED_SIZES = {PRIORITY: PRIORITY_SIZE, RST_STREAM: 4, PING: 8, WINDOW_UPDATE: 4}
OF_CONNECTION = frozenset({SETTINGS, PING, GOAWAY})
OF_STREAM = frozenset({DATA, HEADERS, PRIORITY, RST_STREAM, CONTINUATION})


class Setting(IntEnum):
    ENABLE_PUSH = 2
    MAX_CONCURRENT_STREAMS = 3
    INITIAL_WINDOW_SIZE = 4
    MAX_FRAME_SIZE = 5
    MAX_HEADER_LIST_SIZE = 6


class Code(IntEnum):
    NO_ERROR = 0
    PROTOCOL_ERROR = 1
    INTERNAL_ERROR = 2
    FLOW_CONTROL_ERROR = 3
    STREAM_CLOSED = 5
    FRAME_SIZE_ERROR = 6
    REFUSED_STREAM = 7
    CANCEL = 8
    COMPRESSION_ERROR = 9
    ENHANCE_YOUR_CALM = 11


class ConnectionFault(Exception):
    """The caller broke a rule, and the connection cannot go on."""

    def __init__(self, code: Code, problem: str) -> None:
        super().__init__(problem)
        self.code = code


class StreamFault(Exception):
    """The caller broke a rule, and it costs only that stream."""

    def __init__(self, code: Code) -> None:
        self.code = code


def frame(kind: int, flags: int, stream_id: int, payload: bytes | memoryview = b"") -> bytes:
    return HEADER.pack(len(payload) << 8 | kind, flags, stream_id) + payload


def header_frames(stream_id: int, block: bytes, flags: int) -> bytes:
    if len(block) <= FRAME_SIZE:
        return frame(HEADERS, flags | END_HEADERS, stream_id, block)
    first, *middle, last = (block[start : start + FRAME_SIZE] for start in range(0, len(block), FRAME_SIZE))
    frames = [frame(HEADERS, flags, stream_id, first)]
    frames += [frame(CONTINUATION, 0, stream_id, piece) for piece in middle]
    frames.append(frame(CONTINUATION, END_HEADERS, stream_id, last))
    return b"".join(frames)


def settings(values: dict[Setting, int]) -> bytes:
    return frame(SETTINGS, 0, 0, b"".join(SETTING.pack(*item) for item in values.items()))


def window_update(stream_id: int, size: int) -> bytes:
    return frame(WINDOW_UPDATE, 0, stream_id, WORD.pack(size))


def reset(stream_id: int, code: Code) -> bytes:
    return frame(RST_STREAM, 0, stream_id, WORD.pack(code))


def goaway(last_stream_id: int, code: Code, reason: str = "") -> bytes:
    return frame(GOAWAY, 0, 0, WORD.pack(last_stream_id) + WORD.pack(code) + reason.encode())


def unpadded(payload: bytes) -> bytes:
    if not payload or payload[0] >= len(payload):
        raise ConnectionFault(Code.PROTOCOL_ERROR, "a frame has more padding than payload")
    return payload[1 : len(payload) - payload[0]]


def check_shape(kind: int, stream_id: int, size: int) -> None:
    """The rules that need no state."""
    if kind in (OF_CONNECTION if stream_id else OF_STREAM):
        raise ConnectionFault(Code.PROTOCOL_ERROR, f"a frame of type {kind} cannot be on stream {stream_id}")
    ragged = kind == SETTINGS and size % SETTING.size
    short = kind == GOAWAY and size < 2 * WORD.size
    if ragged or short or FIXED_SIZES.get(kind, size) != size:
        raise ConnectionFault(Code.FRAME_SIZE_ERROR, f"a frame of type {kind} cannot have {size} bytes")


def window_in(payload: bytes) -> int | None:
    """Checks a caller's settings. Only one of them bears on what we send: the window with which streams begin."""
    window = None
    for setting, value in SETTING.iter_unpack(payload):
        if setting == Setting.INITIAL_WINDOW_SIZE:
            if value > LARGEST:
                raise ConnectionFault(Code.FLOW_CONTROL_ERROR, "the first window is too large")
            window = value
        elif setting == Setting.ENABLE_PUSH and value > 1:
            raise ConnectionFault(Code.PROTOCOL_ERROR, "ENABLE_PUSH must be 0 or 1")
        elif setting == Setting.MAX_FRAME_SIZE and not FRAME_SIZE <= value <= LARGEST_FRAME_SIZE:
            raise ConnectionFault(Code.PROTOCOL_ERROR, "MAX_FRAME_SIZE is out of range")
    return window
