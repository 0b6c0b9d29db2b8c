"""Display names as a search compares them."""

import unicodedata

from rankband import limits


def search_name(name: str) -> bytes:
    """Without what a reader cannot see or type: case, Unicode form, spacing and format marks."""
    if not name.isprintable():
        name = "".join(one for one in name if unicodedata.category(one) != "Cf")
    folded = unicodedata.normalize("NFKC", unicodedata.normalize("NFKC", name).casefold())
    # One character can unfold to eighteen.
    return " ".join(folded.split()).encode()[: limits.NAME_BYTES]
