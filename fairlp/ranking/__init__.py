"""The best ranking of one list at given prices. Every solver's loop calls it."""

from fairlp.ranking.best import best_ranking, obeys_rules, slot_exposure
from fairlp.ranking.greedy import greedy_exposure
from fairlp.ranking.rules.checks import check_rules
from fairlp.ranking.rules.compiling import compile_rules
from fairlp.ranking.rules.prefixes import FairPrefixes
from fairlp.ranking.rules.rule import AtLeast, AtMost, Pin, Rule
from fairlp.ranking.rules.rulebook import Rulebook
from fairlp.ranking.rules.ties import even_out, filled_slots
from fairlp.ranking.selection import top
from fairlp.ranking.shortlist.capped import shorten
from fairlp.ranking.shortlist.many import Shortlists, build, locate, runs_of
from fairlp.ranking.shortlist.pricing import (
    Prices,
    Room,
    best_places,
    merge,
    nearest_zero,
    new_room,
)
from fairlp.ranking.shortlist.runs import (
    Runs,
    Sorter,
    cells_tie,
    cut,
    first_runs,
    group,
    longest_list,
    new_runs,
    new_sorter,
    run_size,
    score_sum,
)
from fairlp.ranking.state import NO_RULES, Ranker, Rules, new_ranker
