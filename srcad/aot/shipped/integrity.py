"""Tells whether a library's file is whole. Loading a damaged one could crash the process."""

import hashlib
import struct

_CHECKSUM_MARK = b"\0sha256\0"
_ELF_MAGIC = b"\x7fELF"
_MACH_O_MAGIC = b"\xcf\xfa\xed\xfe"
_UNIVERSAL_MAGIC = b"\xca\xfe\xba\xbe"
_MACH_O_SEGMENT, _MACH_O_SIGNATURE = 0x19, 0x1D
_CODE_DIRECTORY_SLOT = 0
_PAGE_HASHES = {1: "sha1", 2: "sha256", 3: "sha256", 4: "sha384"}


def sealed(library: bytes) -> bytes:
    """ELF gains a checksum. Nothing may follow Mach-O's signature, which has hashes of its own."""
    if not library.startswith(_ELF_MAGIC):
        return library
    return library + _CHECKSUM_MARK + hashlib.sha256(library).digest()


def is_whole(content: bytes) -> bool:
    try:
        if content.startswith(_ELF_MAGIC):
            return _is_whole_elf(content)
        if content.startswith(_UNIVERSAL_MAGIC):
            return _is_whole_universal(content)
        return _is_whole_mach_o(content)
    except struct.error:  # a table lies beyond the end
        return False


def _is_whole_elf(content: bytes) -> bool:
    library, mark, checksum = content[:-40], content[-40:-32], content[-32:]
    if mark == _CHECKSUM_MARK:
        return hashlib.sha256(library).digest() == checksum
    # It has been rebuilt or stripped. An ELF file ends with its table of sections.
    start, size, count = struct.unpack_from("=Q10xHH", content, 40)
    return bool(start + size * count <= len(content))


def _is_whole_universal(content: bytes) -> bool:
    """A Mach-O library for each of several architectures."""
    (count,) = struct.unpack_from(">I", content, 4)
    for number in range(count):
        start, size = struct.unpack_from(">8xII", content, 8 + 20 * number)
        if not _is_whole_mach_o(content[start : start + size]):
            return False
    return bool(count)


def _is_whole_mach_o(content: bytes) -> bool:
    if not content.startswith(_MACH_O_MAGIC):
        return False
    (count,) = struct.unpack_from("<I", content, 16)
    position = 32
    for _ in range(count):
        command, length = struct.unpack_from("<II", content, position)
        if length < 8:
            return False
        if command == _MACH_O_SEGMENT:
            start, size = struct.unpack_from("<QQ", content, position + 40)
            if start + size > len(content):
                return False
        elif command == _MACH_O_SIGNATURE:
            (start,) = struct.unpack_from("<I", content, position + 8)
            if not _matches_signature(content, start):
                return False
        position += length
    return bool(count)


def _matches_signature(content: bytes, signature: int) -> bool:
    """The signature's code directory holds a hash of each page that comes before it."""
    slot, offset = struct.unpack_from(">II", content, signature + 12)
    directory = signature + offset
    hashes, pages, limit, width, kind, page_bits = struct.unpack_from(
        ">I8xIIBBxB", content, directory + 16
    )
    if slot != _CODE_DIRECTORY_SLOT or kind not in _PAGE_HASHES:
        return False
    page_size = 1 << page_bits
    digests = [
        hashlib.new(_PAGE_HASHES[kind], content[start : min(start + page_size, limit)]).digest()
        for start in range(0, min(limit, signature), page_size)
    ]
    recorded = content[directory + hashes : directory + hashes + pages * width]
    return recorded == b"".join(digest[:width] for digest in digests)
