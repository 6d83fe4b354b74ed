"""The entry points: they check their arguments and choose a method."""
