"""The real data sets, read in place. Tests that need one skip where it is absent."""

import os
from functools import cache
from pathlib import Path

import pandas as pd
import pytest

FOLDER = Path(os.environ.get("FAIRLP_DATA", Path(__file__).parents[2] / "shared" / "data"))


def data_path(name):
    if not (FOLDER / name).exists():
        pytest.skip(f"the real data set {name} is absent; set FAIRLP_DATA to its folder")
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
