"""Keeping glibc from holding on to freed memory. With another C library these do nothing."""

import ctypes
import platform

_M_ARENA_MAX = -8
_glibc = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


def share_one_heap() -> None:
    """For threads that take turns to run the model: glibc would keep a batch's worth of freed memory for each."""
    if _glibc:
        _glibc.mallopt(_M_ARENA_MAX, 1)


def return_freed_memory() -> None:
    """By itself glibc gives back only the top of its heap, and not the gaps between blocks that are in use."""
    if _glibc:
        _glibc.malloc_trim(0)
