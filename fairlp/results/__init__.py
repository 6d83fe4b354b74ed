"""Results: ranking policies, their samples and their reports."""
