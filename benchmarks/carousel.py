"""The EARS paper's experiment at full size, which takes about a quarter of an hour.

Users are synthetic: 974,960 of them, drawn around the Deezer users in the data folder. Without
that folder the playlists are synthetic too. ``--folder`` takes Deezer's users as they are.
"""

import argparse
from pathlib import Path

import fairlp as fl
from benchmarks.harness import DATA
from fairlp.simulate.carousel import POLICIES

DEEZER_USERS = 974_960


def population() -> fl.simulate.CarouselData:
    if (DATA / "deezer_carousel").exists():
        return fl.simulate.read_deezer(DATA / "deezer_carousel").around(DEEZER_USERS, rng=0)
    return fl.simulate.CarouselData.synthetic(DEEZER_USERS, rng=0)


def draw(result: fl.simulate.CarouselResult, path: Path) -> None:
    import matplotlib.pyplot as plt

    figure, axes = plt.subplots(2, 2, figsize=(10, 7), layout="constrained")
    fl.plot.carousel(result, "reward", ax=axes[0, 0])
    fl.plot.carousel(result, "disparity", ax=axes[0, 1])
    fl.plot.carousel_frontier(result, "user_disparity", ax=axes[1, 0])
    fl.plot.carousel_frontier(result, "disparity", ax=axes[1, 1])
    # The first rounds, before the bandits have learnt anything, would flatten the rest.
    best = max(curve.mean.mean() for curve in result.reward.values())
    axes[0, 0].set_ylim(0.78 * best, 1.02 * best)
    for ax in axes[:, 0]:
        ax.get_legend().remove()
    figure.savefig(path, dpi=100)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, help="a folder with Deezer's two files")
    parser.add_argument("--policies", nargs="+", default=POLICIES)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--picture", type=Path, help="save the curves as this image")
    options = parser.parse_args()
    result = fl.simulate.carousel(
        options.folder or population(), policies=options.policies, rng=options.seed
    )
    print(result)
    if options.picture:
        draw(result, options.picture)


if __name__ == "__main__":
    main()
