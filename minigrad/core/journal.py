"""What a function does besides running ops, while `sublinear` records it.

Its tensors have no values yet, so they must be found again afterwards. And if the plan is never
run, the attributes that the function has set must be put back.
"""

import weakref
from typing import Any

UNSET = object()


class Journal:
    """The notes of one recording."""

    def __init__(self) -> None:
        self.tensors: list[weakref.ref[Any]] = []
        self.bindings: dict[tuple[int, str], tuple[weakref.ref[Any], str, Any]] = {}
        self.unwritten: set[Any] = set()  # the allocations whose values are still to come

    def undo(self) -> None:
        """Put every attribute back as it was."""
        for reference, name, before in self.bindings.values():
            if (owner := reference()) is None:
                continue
            if before is UNSET:
                vars(owner).pop(name, None)
            else:
                object.__setattr__(owner, name, before)


open_journals: list[Journal] = []


def note_tensor(tensor: object) -> None:
    """Called for each tensor that is given an array which may have no values yet."""
    for journal in open_journals:
        journal.tensors.append(weakref.ref(tensor))


def note_rebinding(owner: object, name: str) -> None:
    """Called before an attribute is pointed at something else."""
    for journal in open_journals:
        before = (
            vars(owner).get(name, UNSET) if hasattr(owner, "__dict__") else getattr(owner, name)
        )
        journal.bindings.setdefault((id(owner), name), (weakref.ref(owner), name, before))
