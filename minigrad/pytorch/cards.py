"""The common NVIDIA cards: how much of each PyTorch can use, and which kernels it has."""

import csv
import re
from pathlib import Path
from typing import NamedTuple

import torch

from minigrad.backends.sizes import parse_size

GiB = 2**30
CONTEXT = 3 * GiB // 10  # what CUDA itself takes: 0.1 to 0.3 GiB
USABLE = 0.95  # the share of its nominal size that we trust a card to have, if we have no figure


class Card(NamedTuple):
    """A row of cards.csv. For the RTX 4060, 4070 and 4080, `gib` is only `USABLE` of `nominal`."""

    name: str
    nominal: float  # the "GB" on its box
    gib: float  # what PyTorch reports as its total
    capability: float  # CUDA's compute capability

    @property
    def half(self) -> str:
        """The 16-bit format to use on it."""
        return "bfloat16" if self.capability >= 8 else "float16"


with Path(__file__).with_name("cards.csv").open(newline="") as file:
    CARDS = list(map(Card._make, list(csv.reader(file, quoting=csv.QUOTE_NONNUMERIC))[1:]))


def find_card(gpu: str | None, memory: float | str | None = None) -> Card:
    """The card with this name, or size, or both. Of several, it is the one with least room."""
    if gpu == "cuda" or (gpu is None and memory is None):
        known = [_present()]
    else:
        known = [card for card in CARDS if gpu is None or _model(card.name) == _model(str(gpu))]
    if not known:
        raise ValueError(
            f"Unknown card {gpu!r}. Give its memory instead, or the name of one of its generation "
            f"as well. The cards are {', '.join(dict.fromkeys(card.name for card in CARDS))}."
        )
    if memory is None and (written := re.search(r"\d+ ?GI?B", str(gpu).upper())):
        memory = written[0]
    if memory is None:
        return min(known, key=lambda card: card.gib)
    nbytes = parse_size(memory)
    if alike := [card for card in known if nbytes in (card.nominal * GiB, card.nominal * 10**9)]:
        return min(alike, key=lambda card: card.gib)
    large_enough = [card for card in known if card.nominal * GiB >= nbytes] or known[-1:]
    return Card(
        "one of that size", 0, USABLE * nbytes / GiB, min(card.capability for card in large_enough)
    )


def _model(name: str) -> str:
    """What is left of a name: "A100" for "NVIDIA A100-SXM4-80GB"."""
    return re.sub(r"NVIDIA|GEFORCE|TESLA|RTX|PCIE|SXM\d?|HBM\w+|\b\d+ ?GI?B|\W|_", "", name.upper())


def _present() -> Card:
    """The card in this machine, less what other programs hold of it."""
    if not torch.cuda.is_available():
        raise ValueError("PyTorch sees no card here. Give one's name, such as T4, or its memory.")
    free, total = torch.cuda.mem_get_info()
    ours = min(free + torch.cuda.memory_reserved() + CONTEXT, total)
    major, minor = torch.cuda.get_device_capability()
    return Card(torch.cuda.get_device_name(), round(total / GiB), ours / GiB, major + minor / 10)
