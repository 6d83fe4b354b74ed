"""The EARS paper's experiment: a bandit fills a music carousel, under each selection rule."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from fairlp._jit import Array
from fairlp.carousel.bandit import ThompsonBandit
from fairlp.carousel.ears import EarsResult, ears
from fairlp.carousel.policy import EarsPolicy
from fairlp.errors import InputError
from fairlp.inputs import Rng, as_count, as_seed, require_at_most, require_type
from fairlp.simulate.carousel_data import CarouselData, read_deezer
from fairlp.simulate.reports import CarouselResult, measure_round, progress_bar, require_list
from fairlp.storage import FilePath
from fairlp.threads import even_chunks

POLICIES = (
    "oracle",
    "greedy",
    "fixed 6",
    *(f"{method} {loss}" for method in ("shuffle", "optimal") for loss in (0.01, 0.025, 0.05, 0.1)),
)
POLICY_NAME = r"oracle|greedy|fixed (\d{1,9})|(shuffle|optimal) (\d*\.?\d+(?:e-\d+)?)"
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
    users, rounds = as_count(users, "users", 2), as_count(rounds, "rounds")
    # `ears` checks k and patience, when each rule is tried.
    select = partial(ears, k=k, patience=patience)
    rules = _as_rules(policies, select)
    visitors_seed, data_seed, learners_seed = np.random.SeedSequence(as_seed(rng)).spawn(3)
    if data is None:
        data = CarouselData.synthetic(rng=np.random.default_rng(data_seed))
    elif isinstance(data, str | os.PathLike):
        data = read_deezer(data)
    require_type(data, CarouselData, "data must be CarouselData, a folder or None")
    arms, features = len(data.playlists), data.users.shape[1]
    visit = features + 4 * min(int(k), arms)
    held = len(rules) * (users * visit + 3 * data.playlists.size + 8 * rounds)
    require_at_most(
        held,
        MAX_HELD,
        "this run would hold {:,} numbers",
        ". Use fewer users a round, fewer rounds, or fewer policies at once.",
    )
    bandit = partial(
        ThompsonBandit, arms, features, prior_precision=prior_precision, intercept=intercept
    )
    learners = [Learner(rule, bandit, learners_seed) for rule in rules.values()]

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
    return CarouselResult(tuple(rules), means, margins, title)


class Learner:
    """One policy: a selection `rule`, its bandit, and what it has earned this round.

    The rule turns some users' relevance into their policies. The oracle has none.
    """

    def __init__(
        self,
        rule: Callable[..., EarsResult] | None,
        new_bandit: Callable[..., ThompsonBandit],
        seed: np.random.SeedSequence,
    ) -> None:
        self.rule, self.rng = rule, np.random.default_rng(seed)
        self.bandit = new_bandit(rng=self.rng)
        self.served: list[tuple[Array, ...]] = []  # the arguments of `measure_round`, in parts

    def serve(self, contexts: Array, truth: Array, oracle: EarsPolicy) -> None:
        """Rank for some users. Measures take the rule's expected exposure, not its one draw."""
        items, relevance, exposure = oracle.order, oracle.ranked, oracle.by_rank
        if self.rule:
            policy = self.rule(self.bandit.sample(contexts)).policy
            items = policy.items.draw(1, as_seed(self.rng))
            relevance = np.take_along_axis(truth, items, 1)
            exposure = policy.exposure_under(relevance)
            shown = np.take_along_axis(items, policy.ranks.draw(1, as_seed(self.rng)), 1)
            clicks = draw_clicks(np.take_along_axis(truth, shown, 1), policy.patience, self.rng)
            self.bandit.record(contexts, shown, clicks)
        by_true_rank = np.take_along_axis(oracle.by_item(exposure, items), oracle.order, 1)
        self.served.append(
            (oracle.ranked, by_true_rank, np.vecdot(relevance, exposure), oracle.clicks())
        )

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


def _as_rules(
    policies: Sequence[str], select: Callable[..., EarsResult]
) -> dict[str, Callable[..., EarsResult] | None]:
    """Each policy's rule, which is `select` with the options in its name; None for the oracle."""
    names = [policies] if isinstance(policies, str) else policies
    require_list(names, "policies must be a list of one name or more")
    rules: dict[str, Callable[..., EarsResult] | None] = {}
    for name in names:
        if not (parsed := re.fullmatch(POLICY_NAME, str(name))):
            raise InputError(
                f"there is no policy {name!r:.60}: use names like 'oracle', 'greedy', 'fixed 6', "
                "'shuffle 0.025' and 'optimal 0.025'"
            )
        if name in rules:
            raise InputError(f"policies has {name!r} twice")
        head, method, max_loss = parsed.groups()
        if method:
            rule = partial(select, method=method, max_loss=float(max_loss))
        else:
            rule = partial(select, shuffled=int(head or 1))
        try:
            rule([0.0])
        except InputError as error:
            raise InputError(f"policy {name!r} cannot run: {error}") from None
        rules[name] = None if name == "oracle" else rule
    return rules
