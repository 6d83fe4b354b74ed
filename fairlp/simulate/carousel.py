"""The EARS paper's experiment: a bandit fills a music carousel, under each selection rule."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from fairlp.carousel.bandit.thompson import ThompsonBandit
from fairlp.carousel.cascade import as_patience
from fairlp.carousel.ears import ears
from fairlp.carousel.policy import TopPolicy
from fairlp.errors import InputError, require
from fairlp.inputs import Rng, as_count, as_seed
from fairlp.simulate.carousel_data import CarouselData
from fairlp.simulate.carousel_result import MEASURES, CarouselResult, measure
from fairlp.simulate.deezer import read_deezer
from fairlp.storage import FilePath
from fairlp.threads import even_chunks

POLICIES = (
    "oracle",
    "greedy",
    "fixed 6",
    *(f"{method} {loss}" for method in ("shuffle", "optimal") for loss in (0.01, 0.025, 0.05, 0.1)),
)
# Every policy holds a round's feedback, its weights and its curves: this many numbers in all.
MAX_HELD = 200_000_000


def carousel(
    data: CarouselData | FilePath | None = None,
    *,
    policies: Sequence[str] = POLICIES,
    users: int = 20_000,
    rounds: int = 50,
    k: int = 12,
    patience: float = 0.9,
    prior_precision: float = 2000.0,
    intercept: float = -5.0,
    rng: Rng = None,
    progress: bool = True,
) -> CarouselResult:
    """Run the carousel experiment of Jeunen and Goethals, 2021.

    Each round draws users with replacement. Each policy has a `ThompsonBandit` of its own, ranks
    that bandit's sampled relevance, sees clicks from the `cascade` model, and updates at the end
    of the round. All policies meet the same users, and none depends on which others are run.

    Parameters
    ----------
    data
        `CarouselData`, or a folder for `read_deezer`. The default is wholly synthetic.
    policies
        Any of ``"oracle"``, which sorts by true relevance; ``"greedy"``; ``"fixed 6"``, which
        shuffles the top 6; and ``"shuffle 0.025"`` or ``"optimal 0.025"``, which are the methods
        of `ears` with that `max_loss`. The numbers are free. The default is the paper's seven
        and ``"optimal"`` at its four budgets.
    users, rounds
        The users in a round, and the number of rounds.
    k, patience
        As in `ears`.
    prior_precision, intercept
        The bandits' prior, as in `ThompsonBandit`. The defaults suit the scale of Deezer's data.
    progress
        Show a progress bar, in a terminal or a notebook.

    Raises
    ------
    InputError
        If an option or a file is malformed, or the run would hold over 200 million numbers.

    Examples
    --------
    >>> data = CarouselData.synthetic(1000, 30, 4, rng=0)
    >>> result = carousel(data, policies=["oracle", "shuffle 0.05"], users=200, rounds=3, rng=0)
    >>> result.regret["oracle"].mean
    array([0., 0., 0.])
    """
    users, rounds, seed = as_count(users, "users", 2), as_count(rounds, "rounds"), as_seed(rng)
    slots: dict[str, Any] = {"k": as_count(k, "k"), "patience": as_patience(patience)}
    rules = _as_rules(policies, slots)
    visitors, *streams = np.random.SeedSequence(seed).spawn(3)
    data = _as_data(data, streams[0])
    _require_size(data, len(rules), users, rounds, int(k))
    prior = {"prior_precision": prior_precision, "intercept": intercept}
    learners = [_Learner(data, rule, prior, streams[1]) for rule in rules.values()]

    draw = np.random.default_rng(visitors)
    measured = np.empty((len(MEASURES), len(rules), rounds, 2))
    with require("tqdm.auto").tqdm(
        None, "carousel", rounds * users, unit="user", disable=None if progress else True
    ) as bar:
        for at in range(rounds):
            drawn = draw.integers(len(data.users), size=users)
            for part in even_chunks(users, len(data.playlists) // 4 + 1):
                truth = data.relevance(drawn[part])
                oracle = ears(truth, shuffled=1, **slots).policy
                for learner in learners:
                    learner.serve(data.users[drawn[part]], truth, oracle)
                bar.update(len(oracle.order))
            for which, learner in enumerate(learners):
                measured[:, which, at] = learner.end_round()
    title = f"{users:,} users a round, k={k}, patience {patience:g}; {data.description}"
    return CarouselResult(tuple(rules), measured, title)


class _Learner:
    """One policy: a selection rule, its bandit, and what it has earned this round."""

    def __init__(
        self,
        data: CarouselData,
        rule: dict[str, Any] | None,
        prior: dict[str, Any],
        seed: np.random.SeedSequence,
    ) -> None:
        self.rule, self.rng = rule, np.random.default_rng(seed)
        self.bandit = ThompsonBandit(
            len(data.playlists), data.users.shape[1], rng=self.rng, **prior
        )
        self.served: list[tuple[np.ndarray, ...]] = []

    def serve(self, contexts: np.ndarray, truth: np.ndarray, oracle: TopPolicy) -> None:
        """Rank for some users. Measures take the rule's expected exposure, not its one draw."""
        best = oracle.exposure_under(oracle.ranked)
        items, relevance, exposure = oracle.order, oracle.ranked, best
        if self.rule is not None:
            policy = ears(self.bandit.sample(contexts), **self.rule).policy
            items = policy.items.draw(1, as_seed(self.rng))
            relevance = np.take_along_axis(truth, items, axis=1)
            exposure = policy.exposure_under(relevance)
            ranks = policy.ranks.draw(1, as_seed(self.rng))
            clicks = draw_clicks(np.take_along_axis(relevance, ranks, 1), policy.patience, self.rng)
            self.bandit.record(contexts, np.take_along_axis(items, ranks, 1), clicks)
        by_item = np.zeros(truth.shape)
        np.put_along_axis(by_item, items, exposure, axis=1)
        by_true_rank = np.take_along_axis(by_item, oracle.order, axis=1)
        rewards = (relevance * exposure).sum(axis=1), (oracle.ranked * best).sum(axis=1)
        self.served.append((oracle.ranked, by_true_rank, *rewards))

    def end_round(self) -> list[tuple[float, float]]:
        """Learn from the round, and return its measures."""
        self.bandit.update()
        served, self.served = self.served, []
        return measure(*map(np.concatenate, zip(*served, strict=True)))


def draw_clicks(relevance: np.ndarray, patience: float, rng: np.random.Generator) -> np.ndarray:
    """Each user's click, if any, on slots of this (users, k) relevance."""
    stays, likes = rng.random((2, *relevance.shape))
    wanted = np.logical_and.accumulate(stays < patience, axis=1) & (likes < relevance)
    return wanted & (wanted.cumsum(axis=1) == 1)


def _as_rules(policies: Sequence[str], slots: dict[str, Any]) -> dict[str, dict[str, Any] | None]:
    """Each policy's options for `ears`; None for the oracle."""
    names = [policies] if isinstance(policies, str) else policies
    if not isinstance(names, Sequence) or not names:
        raise InputError(f"policies must be a list of one name or more, not {policies!r:.60}")
    rules: dict[str, dict[str, Any] | None] = {}
    for name in names:
        rule = _as_rule(name)
        if name in rules:
            raise InputError(f"policies has {name!r} twice")
        rules[name] = None if rule is None else rule | slots
        if rule is not None:
            try:
                ears([0.0], **rule, **slots)
            except InputError as error:
                raise InputError(f"policy {name!r} cannot run: {error}") from None
    return rules


def _as_rule(name: str) -> dict[str, Any] | None:
    if isinstance(name, str):
        if name in ("oracle", "greedy"):
            return None if name == "oracle" else {"shuffled": 1}
        if found := re.fullmatch(r"fixed (\d{1,9})", name):
            return {"shuffled": int(found[1])}
        if found := re.fullmatch(r"(shuffle|optimal) (\d*\.?\d+(e-\d+)?)", name):
            return {"method": found[1], "max_loss": float(found[2])}
    raise InputError(
        f"there is no policy {name!r:.60}: use names like 'oracle', 'greedy', 'fixed 6', "
        "'shuffle 0.025' and 'optimal 0.025'"
    )


def _as_data(data: CarouselData | FilePath | None, seed: np.random.SeedSequence) -> CarouselData:
    if data is None:
        return CarouselData.synthetic(rng=np.random.default_rng(seed))
    if isinstance(data, str | os.PathLike):
        return read_deezer(data)
    if not isinstance(data, CarouselData):
        raise InputError(f"data must be CarouselData, a folder or None, not {type(data).__name__}")
    return data


def _require_size(data: CarouselData, policies: int, users: int, rounds: int, k: int) -> None:
    visit = data.users.shape[1] + 4 * min(k, len(data.playlists))
    held = policies * (users * visit + 3 * data.playlists.size + 8 * rounds)
    if held > MAX_HELD:
        raise InputError(
            f"this run would hold {held:,} numbers, and the limit is {MAX_HELD:,}. "
            "Use fewer users a round, fewer rounds, or fewer policies at once."
        )
