"""From a data frame's columns to lists and groups. Errors name rows by position, from 0."""
