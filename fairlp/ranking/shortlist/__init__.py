"""The few candidates of each list that can matter, and the best ranking of them at given prices.

Candidates of one cell and one rule code differ in nothing but their scores. With the rest of a
ranking fixed, what one of them earns is linear in its score, so only the k best and the k worst
can be chosen. They form a *run*, by falling score. An index into a list's runs is a *place*.
"""
