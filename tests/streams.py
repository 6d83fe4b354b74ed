"""Synthetic requests for the online ranker, and counts of what it showed."""

import io

import numpy as np

import fairlp as fl

V = fl.position_weights("logarithmic", 5)


def stream(requests, seed=0, shares=(0.5, 0.3, 0.2), n=40):
    """Synthetic scores and labels; each later group scores lower."""
    rng = np.random.default_rng(seed)
    groups = rng.choice(len(shares), (requests, n), p=shares)
    return rng.random(groups.shape) * 0.8**groups, groups


def serve(ranker, scores, groups):
    return np.array([ranker.rank(*request) for request in zip(scores, groups, strict=True)])


def exposure(rankings, n=40):
    found = np.zeros((len(rankings), n))
    np.put_along_axis(found, rankings, V, axis=1)
    return found


def share(rankings, groups, group):
    return (exposure(rankings) * (groups == group)).sum() / (len(rankings) * V.sum())


def saved(ranker):
    ranker.save(file := io.BytesIO())
    return file.getvalue()


def loaded(data):
    return fl.OnlineRanker.load(io.BytesIO(data))
