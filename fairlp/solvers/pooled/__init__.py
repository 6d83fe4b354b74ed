"""One program over all lists, which only the groups' totals couple."""
