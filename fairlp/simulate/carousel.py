"""The EARS paper's experiment: a bandit fills a music carousel, under each selection rule."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from fairlp._jit import Array
from fairlp.carousel.bandit import ThompsonBandit
from fairlp.carousel.cascade import cascade
from fairlp.carousel.ears import EarsResult, ears
from fairlp.carousel.policy import EarsPolicy
from fairlp.errors import explained
from fairlp.inputs import Rng, as_count, as_seed, require_at_most, require_type
from fairlp.simulate.carousel_data import CarouselData, read_deezer
from fairlp.simulate.rankers import Entry, as_factories, as_shown, new_ranker
from fairlp.simulate.reports import CarouselResult, measure_round, progress_bar
from fairlp.storage import FilePath
from fairlp.threads import even_chunks

POLICIES = (
    "oracle",
    "greedy",
    "fixed 6",
    "shuffle 0.01",
    "shuffle 0.025",
    "shuffle 0.05",
    "shuffle 0.1",
    "optimal 0.01",
    "optimal 0.025",
    "optimal 0.05",
    "optimal 0.1",
)
BUDGET = r"\d*\.?\d+(e-\d+)?"
POLICY_NAME = rf"oracle|greedy|fixed \d{{1,9}}|(shuffle|optimal) {BUDGET}"
# Every policy holds a round's feedback, its weights and its curves: this many numbers in all.
MAX_HELD = 200_000_000


def carousel(
    data: CarouselData | FilePath | None = None,
    *,
    policies: Entry | Sequence[Entry] = POLICIES,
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

        An entry ``{name: factory}`` adds a ranker of your own. The run calls
        ``factory(k=k, rng=rng)`` for a fresh function ``rank(relevance)``, or an object with that
        method. It is given its bandit's sampled relevance for N users, (N, playlists), and returns
        the integer positions of k distinct playlists for each, (N, k). A ranker that draws at
        random should return t independent draws, (N, t, k). The first is shown, and the measures
        take the mean exposure of all, as they take a built-in policy's expected exposure.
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
        If an option, a file or a ranking is malformed, or the run would hold over 200 million
        numbers.

    Examples
    --------
    >>> data = CarouselData.synthetic(1000, 30, 4, rng=0)
    >>> result = carousel(data, policies=["oracle", "shuffle 0.05"], users=200, rounds=3, rng=0)
    >>> result.regret["oracle"].mean
    array([0., 0., 0.])
    >>> def sorter(k, rng):
    ...     return lambda relevance: np.argsort(-relevance)[:, :k]
    >>> result = carousel(data, policies=["greedy", {"mine": sorter}], users=200, rounds=3, rng=0)
    >>> np.allclose(result.reward["mine"], result.reward["greedy"])
    True
    """
    users, rounds = as_count(users, "users", 2), as_count(rounds, "rounds")
    factories, k = as_factories(policies, "policies", POLICY_NAME, POLICIES), as_count(k, "k")
    select = partial(ears, k=k, patience=patience)
    visitors_seed, data_seed, learners_seed, rankers_seed = np.random.SeedSequence(
        as_seed(rng)
    ).spawn(4)
    if data is None:
        data = CarouselData.synthetic(rng=np.random.default_rng(data_seed))
    elif isinstance(data, str | os.PathLike):
        data = read_deezer(data)
    require_type(data, CarouselData, "data must be CarouselData, a folder or None")
    arms, features = len(data.playlists), data.users.shape[1]
    visit = features + 4 * min(k, arms)
    held = len(factories) * (users * visit + 3 * data.playlists.size + 8 * rounds)
    require_at_most(
        held,
        MAX_HELD,
        "this run would hold {:,} numbers",
        ". Use fewer users a round, fewer rounds, or fewer policies at once.",
    )
    learners = []
    for name, factory in factories.items():
        if re.fullmatch(POLICY_NAME, name):
            rule = _built_in(name, select)
        else:
            rule = new_ranker(name, factory, min(k, arms), np.random.default_rng(rankers_seed))
        draws = np.random.default_rng(learners_seed)
        bandit = ThompsonBandit(
            arms, features, prior_precision=prior_precision, intercept=intercept, rng=draws
        )
        learners.append(Learner(name, rule, bandit, draws, served=[]))

    visitors, measured = np.random.default_rng(visitors_seed), []
    with progress_bar("carousel", rounds * users, "user", progress) as bar:
        for _ in range(rounds):
            drawn = visitors.integers(len(data.users), size=users)
            for part in even_chunks(users, arms // 4 + 1):
                truth = data.relevance(drawn[part])
                oracle = select(truth, shuffled=1).policy
                for learner in learners:
                    learner.serve(data.users[drawn[part]], truth, oracle)
                bar.update(len(truth))
            measured.append([learner.end_round() for learner in learners])
    means, margins = np.transpose(measured, (2, 3, 1, 0))
    title = f"{users:,} users a round, k={k}, patience {oracle.patience:g}; {data.description}"
    return CarouselResult(tuple(factories), means, margins, title)


@dataclass
class Learner:
    """One policy: a selection `rule`, its bandit, and what it has earned this round.

    From the relevance that the bandit samples, a built-in rule makes a result of `ears`, and a
    user's makes rankings.
    """

    name: str
    rule: Callable
    bandit: ThompsonBandit
    rng: np.random.Generator
    served: list[tuple[Array, ...]]  # the arguments of `measure_round`, in parts

    def serve(self, contexts: Array, truth: Array, oracle: EarsPolicy) -> None:
        """Rank for some users. Measures take the rule's expected exposure, not its one draw."""
        by_true_rank, reward = oracle.by_rank, oracle.clicks()
        if self.name != "oracle":
            chosen = self.rule(self.bandit.sample(contexts))
            # Every policy draws both seeds, so that two which rank alike meet the same clicks.
            ties_seed, order_seed = as_seed(self.rng), as_seed(self.rng)
            if re.fullmatch(POLICY_NAME, self.name):
                items = chosen.policy.items.draw(1, ties_seed)
                by_rank = chosen.policy.exposure_under(np.take_along_axis(truth, items, 1))
                exposure = oracle.by_item(by_rank, items)
                shown = np.take_along_axis(items, chosen.policy.ranks.draw(1, order_seed), 1)
            else:
                k = oracle.order.shape[1]
                rankings = as_shown(chosen, self.name, truth.shape, k, ndim=(2, 3))
                exposure = cascade(truth, rankings, patience=oracle.patience).exposure
                shown = rankings.reshape(len(truth), -1)[:, :k]  # This is each user's first draw.
            clicks = draw_clicks(np.take_along_axis(truth, shown, 1), oracle.patience, self.rng)
            self.bandit.record(contexts, shown, clicks)
            by_true_rank = np.take_along_axis(exposure, oracle.order, 1)
            reward = np.vecdot(truth, exposure)
        self.served.append((oracle.ranked, by_true_rank, reward, oracle.clicks()))

    def end_round(self) -> Array:
        """Learn from the round, and return its measures."""
        self.bandit.update()
        served, self.served = self.served, []
        return measure_round(*map(np.concatenate, zip(*served, strict=True)))


def draw_clicks(relevance: np.ndarray, patience: float, rng: np.random.Generator) -> np.ndarray:
    """Each user's click, if any, on slots of this (users, k) relevance."""
    stays, likes = rng.random((2, *relevance.shape))
    wanted = np.logical_and.accumulate(stays < patience, axis=1) & (likes < relevance)
    return wanted & (wanted.cumsum(axis=1) == 1)


def _built_in(name: str, select: Callable[..., EarsResult]) -> Callable[..., EarsResult]:
    """A built-in policy's rule, which is `select` with the options in its name."""
    kind, _, number = name.partition(" ")
    if kind in ("shuffle", "optimal"):
        rule = partial(select, method=kind, max_loss=float(number))
    else:
        rule = partial(select, shuffled=int(number or 1))
    with explained(f"policy {name!r} cannot run"):
        rule([0.0])
    return rule
