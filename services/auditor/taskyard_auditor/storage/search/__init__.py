"""The index that finds tasks. It is made of plain tables, so that SQLite and PostgreSQL give the same answers.

Tasks are numbered as they are sealed, and 1,024 make a segment. For each word, label, capability, status and caller,
the index holds a bitmap of each segment's tasks that have it. A search ANDs those, segment by segment, until its page
is full. So its worst case is one look-up for each segment and term, however rare or common the values are.
"""
