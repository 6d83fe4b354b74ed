"""Two attributes, three constraints and a grid of slots, on synthetic listings."""

import numpy as np

import fairlp as fl

rng = np.random.default_rng(0)
groups = {
    "seller": rng.choice(["large", "small"], 200, p=[0.7, 0.3]),
    "region": rng.choice(["local", "national", "abroad"], 200),
}
scores = rng.beta(2, 5, 200) * np.where(groups["seller"] == "small", 0.7, 1.0)
sponsored = rng.random(200) < 0.2

# Two rows of three: the eye starts in the middle, so the weights do not fall.
grid = [0.8, 1.0, 0.7, 0.4, 0.5, 0.3]

constraints = [
    fl.DisparateTreatment(ratio=0.8, on="seller"),
    fl.ExposureShare({"local": (0.4, 1.0)}, on="region"),
    fl.LinearConstraint(sponsored, upper=0.1 * sum(grid)),
]
solution = fl.solve(scores, groups, constraints, position_weights=grid)
print(solution)
print("\none draw:", solution.sample(rng=rng).reshape(2, 3), sep="\n")
