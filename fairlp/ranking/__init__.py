"""The best ranking of one list at given prices. Every solver's loop calls it."""

from fairlp.ranking.best import best_ranking, obeys_rules, slot_exposure
from fairlp.ranking.rules.checks import check_rules
from fairlp.ranking.rules.compiling import compile_rules
from fairlp.ranking.rules.prefixes import FairPrefixes
from fairlp.ranking.rules.rule import AtLeast, AtMost, Pin, Rule
from fairlp.ranking.rules.rulebook import Rulebook
from fairlp.ranking.rules.ties import even_out, filled_slots
from fairlp.ranking.selection import top_k
from fairlp.ranking.shortlist.many import (
    Shortlists,
    build_shortlists,
    indices_to_items,
    shortlist_of,
)
from fairlp.ranking.shortlist.pricing import (
    PricingWorkspace,
    ShortlistPrices,
    best_shortlist_ranking,
    merge_runs,
    new_pricing_workspace,
    score_origin,
)
from fairlp.ranking.shortlist.runs import (
    RunSorter,
    Shortlist,
    classes_tie,
    longest_list,
    new_run_sorter,
    new_shortlist,
    run_size,
    score_sum,
    select_shortlist,
    trim_shortlist,
)
from fairlp.ranking.state import NO_RULES, Ranker, RuleTables, new_ranker
from fairlp.ranking.ties import find_ties, greedy_exposure, tie_blocks
