"""The real data sets, read in place. Without their folder, tests that need one skip."""

import os
from functools import cache
from pathlib import Path

import pandas as pd
import pytest

FOLDER = Path(os.environ.get("FAIRLP_DATA", Path(__file__).parents[2] / "shared" / "data"))


def data_path(name):
    if "FAIRLP_DATA" not in os.environ and not FOLDER.exists():
        pytest.skip("the real data is absent; set FAIRLP_DATA to its folder")
    assert (FOLDER / name).exists(), f"{FOLDER} lacks {name}"
    return FOLDER / name


@cache
def movie_table():
    """2,581 users by 100 films, with columns user, film, score, era and genre."""
    return pd.read_csv(data_path("movies/candidates.csv.gz"))


def movies(attribute="era"):
    """Scores and labels, each of shape (2581, 100)."""
    table = movie_table()
    labels = table[attribute].to_numpy(object)
    return table["score"].to_numpy().reshape(-1, 100), labels.reshape(-1, 100)
