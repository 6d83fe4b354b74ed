"""Long tables of query, item, score and group: rerank them, and audit any ranker's output."""
