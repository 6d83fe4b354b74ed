"""Rank ten synthetic applicants for five slots: greedily, and with equal exposure by group."""

import numpy as np

import fairlp as fl

scores = np.array([0.92, 0.90, 0.89, 0.87, 0.86, 0.85, 0.84, 0.82, 0.80, 0.78])
groups = np.array(["senior"] * 4 + ["junior", "senior"] + ["junior"] * 4)

solution = fl.solve(scores, groups, fl.DemographicParity(), k=5)
print(solution, end="\n\n")

weights, rankings = solution.decompose()
columns = {"greedy": np.argsort(-scores)[:5]}
for weight, ranking in zip(weights, rankings, strict=True):
    columns[f"fair, {weight:.1%} of draws"] = ranking

print("slot  " + "".join(name.ljust(24) for name in columns).rstrip())
for slot, items in enumerate(zip(*columns.values(), strict=True), start=1):
    cells = (f"item {i}  {scores[i]:.2f}  {groups[i]}".ljust(24) for i in items)
    print(f"{slot:>4}  " + "".join(cells).rstrip())

print("\none draw:", solution.sample())
