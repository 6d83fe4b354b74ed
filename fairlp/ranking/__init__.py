"""The best ranking of one list at given prices: the subproblem that every solver's loop calls.

Candidate i earns ``worth[i]·v[j] + bonus[i]·w[j]`` in slot j, where v holds the position weights
and w the exposure weights. `best` picks the method:

- With w = v, the top k by ``worth + bonus`` (`selection`).
- With separate weights or a price on impressions, a linear assignment (`ranker`).
- Under a cascade, a dynamic program (`ranker`).
- Under rules, an integer program (`rules`).

Under a floor on utility, the best policy is a mixture of two such rankings (`floor`).

A solver that prices one list many times first cuts it to the candidates that can matter
(`shortlist`). `ties` finds the candidates that are equal, so that they can share their exposure.
"""

from fairlp.ranking.best import (
    PricingWorkspace,
    ShortlistPrices,
    best_ranking,
    best_shortlist_ranking,
    new_pricing_workspace,
    obeys_rules,
)
from fairlp.ranking.floor import FlooredList, FloorSearch, meet_floor, new_floor_search
from fairlp.ranking.ranker import Ranker, new_ranker, slot_exposure
from fairlp.ranking.rules.definitions import AtLeast, AtMost, FairPrefixes, Pin, Rule, check_rules
from fairlp.ranking.rules.rulebook import Rulebook, compile_rules
from fairlp.ranking.rules.table import BROKEN, KEPT, NO_RULES, RELAXED, RuleTables
from fairlp.ranking.rules.turns import take_turns
from fairlp.ranking.rules.verdicts import judge
from fairlp.ranking.selection import top_k, top_k_has_tie
from fairlp.ranking.shortlist import (
    RunSorter,
    Shortlist,
    Shortlists,
    build_shortlists,
    classes_tie,
    new_run_sorter,
    new_shortlist,
    run_size,
    score_origin,
    score_sum,
    select_ruled_shortlist,
    select_shortlist,
    shortlist_of,
    trim_shortlist,
)
from fairlp.ranking.ties import (
    copy_ranking,
    even_out,
    filled_slots,
    find_ties,
    greedy_exposure,
    longest_list,
    mixture_exposure,
    tie_blocks,
)
