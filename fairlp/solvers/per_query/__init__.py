"""Each list on its own, exactly: a simplex over rankings."""
