"""The policy of a batch, kept in the pieces that it was solved in."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from fairlp.inputs import Lists, starts_of
from fairlp.locks import cached_property
from fairlp.policy.mixture import Mixture, require_entries


class Pieces:
    """``mixtures[p]`` is the policy of the lists ``indexes[p]``, from `Problem.pieces`.

    Each piece is only as wide as its own longest list, so memory follows the candidates.
    """

    def __init__(self, indexes: Sequence[Any], mixtures: Sequence[Mixture]) -> None:
        self.indexes, self.mixtures = indexes, mixtures
        self.size = sum(len(mixture.starts) - 1 for mixture in mixtures)

    @classmethod
    def of(cls, mixture: Mixture) -> "Pieces":
        """One piece."""
        return cls([slice(0, len(mixture.starts) - 1)], [mixture])

    def __iter__(self) -> Iterator[tuple[Any, Mixture]]:
        return zip(self.indexes, self.mixtures, strict=True)

    def gather(self, values: Sequence[np.ndarray]) -> np.ndarray:
        """From each piece's array of one value a list, one array in the order of the lists."""
        found = np.empty(self.size, values[0].dtype)
        for which, part in zip(self.indexes, values, strict=True):
            found[which] = part
        return found

    def one(self, at: int) -> Mixture:
        """The policy of one list."""
        piece, place = self._places
        return self.mixtures[piece[at]].take(place[at : at + 1])

    @cached_property
    def _places(self) -> tuple[np.ndarray, np.ndarray]:
        counts = [np.arange(len(mixture.starts) - 1) for mixture in self.mixtures]
        return self.gather([0 * c + piece for piece, c in enumerate(counts)]), self.gather(counts)

    def exposure(self, weights: np.ndarray, lists: Lists) -> np.ndarray:
        """Each candidate's expected part of the slots' `weights`."""
        found = np.empty(len(lists.scores))
        for which, mixture in self:
            part, items = lists.take(which)
            found[items] = mixture.exposure(weights, part)
        return found

    def rankings(self, size: int, seed: int | None, lists: Lists) -> np.ndarray:
        """(lists, size, k): drawn from `seed` and each list's position, or else in sequence."""
        require_entries(self.size * size * lists.slots.k, "the rankings", "a smaller k")
        found, keys = np.full((self.size, size, lists.slots.k), -1), np.arange(self.size)
        for which, mixture in self:
            if seed is None:
                drawn = mixture.sequence(size, lists.take(which)[0])
            else:
                drawn = mixture.draw(size, seed, keys[which])
            shape = len(mixture.starts) - 1, size, drawn.shape[1]
            found[which, :, : shape[2]] = drawn.reshape(shape)
        return found

    def rows(self, keys: np.ndarray, seed: int) -> tuple[np.ndarray, ...]:
        """One ranking a list, decided by `seed` and that list's int64 key alone, as flat arrays.

        They hold each shown candidate's list, slot, position in its list, and propensity.
        """
        draws = [mixture.draw(1, seed, keys[which]) for which, mixture in self]
        starts = starts_of(self.gather([np.count_nonzero(d >= 0, axis=1) for d in draws]))
        (owner, slot, item), chance = np.empty((3, starts[-1]), np.int64), np.empty(starts[-1])
        everyone = np.arange(self.size)
        for (which, mixture), drawn in zip(self, draws, strict=True):
            shown = np.nonzero(drawn >= 0)
            lists = everyone[which][shown[0]]
            at = starts[lists] + shown[1]
            owner[at], slot[at], item[at] = lists, shown[1], drawn[shown]
            chance[at] = mixture.propensity(drawn)[shown]
        return owner, slot, item, chance
