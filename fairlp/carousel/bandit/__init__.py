"""Thompson sampling: relevance learnt from clicks."""
