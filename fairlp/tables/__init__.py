"""Long tables of query, item, score and group, in memory or on Dask.

`rerank` takes these steps, and the audits share the first three.

1. `partitions.py`: on Dask, bring the rows of each query into one part. A table in memory is one
   part already.
2. `columns.py`: read each column as a checked array.
3. `candidates.py`: gather the rows by their ids (`ids.py`) into one list of candidates a query.
   `queries.py` reads the columns that belong to a whole query.
4. `statement.py`: state each part's problem, in the slots and the labels of the whole table.
5. `rerank.py`: solve the parts in a `BatchRun`, and draw a ranking for each query.
"""
