"""The operator's CSV, Excel and SQLite files: reading them as tables, and querying those.

DuckDB is not used. It keeps total rows as data, reads `$1,000.00` and `-10,50` as text, and sums 0.1 and 0.2 from a CSV
file as 0.30000000000000004. So the reading would stay ours, and its 66 MB would replace only the loops of `query.py`.
"""
