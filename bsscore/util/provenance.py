"""What the decoder found out about an array of samples, kept for `separate` while the array exists.

`read_audio` returns a plain array, so this registry is the only path from reading to the result.
"""

import weakref
from dataclasses import dataclass

from bsscore.util.errors import InputError


@dataclass(frozen=True)
class Provenance:
    """notes: what was cut, aligned or repaired in reading.

    order_ambiguity: if the files do not determine the channel order, a message that says how to specify it.
    """

    notes: tuple[str, ...] = ()
    order_ambiguity: str | None = None

    def check_channel_order(self) -> None:
        """Raise InputError if the channel order is ambiguous. Call it before applying a geometry."""
        if self.order_ambiguity:
            raise InputError(self.order_ambiguity)


_provenance_by_id: dict[int, Provenance] = {}


def attach_provenance(samples: object, provenance: Provenance) -> None:
    """Register `provenance` for the array `samples`, which must own its memory."""
    _provenance_by_id[id(samples)] = provenance
    weakref.finalize(samples, _provenance_by_id.pop, id(samples), None)


def get_provenance(samples: object) -> Provenance:
    """Return what was registered for `samples` or the array that it is a slice of; empty for any other."""
    return _provenance_by_id.get(id(samples)) or _provenance_by_id.get(
        id(getattr(samples, "base", None)), Provenance()
    )
