"""Column generation: the pooled method for few groups, exact to the last digits."""
