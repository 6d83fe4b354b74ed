"""Measure how any ranker's output shared exposure among groups.

An audit is a map and a reduce over parts that hold whole queries. Tables in memory are one part,
and Dask frames are regrouped into many. From there on, both take the same steps.

1. `entry.py` checks the arguments and makes the parts.
2. `impressions.py` matches each ranked row to the candidate that it shows.
3. `tally.py` sums what each group was offered and received in each query, and adds up the parts.
4. `intervals.py` asks the parts how far each query moves each figure, which gives the intervals.
5. `report.py` presents the figures, and compares two audits.
"""

from fairlp.audits.entry import audit
from fairlp.audits.report import Audit, Change
