"""Carousels, where users stop at a click: EARS, its results, and the bandit."""
