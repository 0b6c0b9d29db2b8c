"""The ids that hold erased players' rows on frozen boards. No real id is as long."""

from os.path import commonprefix

from rankband.limits import ID_BYTES

_HIGHEST = chr(0x10FFFF)


def stand_in_between(before: bytes | None, after: bytes | None, unique: str) -> bytes:
    """One that sorts between two ids. It takes from them as little as that allows.

    If `after` is just `before` with NULs added, nothing this long lies between them. The stand-in
    then comes as soon after `before` as it can.
    """
    low, high = (before or b"").decode(), (after or b"").decode()
    shared = len(commonprefix([low, high]))  # noqa: RUF071 (these are not paths)
    if before is None:
        stem = "\0" * ID_BYTES
    elif after is None:
        stem = _HIGHEST * ID_BYTES
    elif shared == len(low):
        stem = low + "\0" * ID_BYTES
    else:
        stem = low[: shared + 1] + _HIGHEST * ID_BYTES
    return (stem + unique).encode()
