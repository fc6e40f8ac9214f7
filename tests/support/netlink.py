"""Made-up sock_diag replies."""

import socket
import struct

DONE = struct.pack("=IHHIIi", 20, 3, 2, 0, 77, 0)


def attribute(kind, payload):
    return struct.pack("=HH", 4 + len(payload), kind) + payload + bytes(-len(payload) % 4)


def info(length=232, **words):
    """A tcp_info in which each 32-bit word holds its own byte offset, unless given as at68=..."""
    values = [words.get(f"at{offset}", offset) for offset in range(0, length, 4)]
    return struct.pack(f"={len(values)}I", *values)


def reply(*attributes, cookie=1, family=socket.AF_INET, local="10.0.0.1", peer="10.0.0.2"):
    addresses = b"".join(socket.inet_pton(family, end).ljust(16, b"\0") for end in (local, peer))
    body = struct.pack("4B", family, 1, 0, 0) + struct.pack(">HH", 443, 51000) + addresses
    body += struct.pack("=III20x", 0, cookie & 0xFFFFFFFF, cookie >> 32) + b"".join(attributes)
    return struct.pack("=IHHII", 16 + len(body), 20, 2, 0, 77) + body
