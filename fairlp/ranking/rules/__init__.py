"""Rules: what holds in every ranking, where a constraint holds in expectation."""
