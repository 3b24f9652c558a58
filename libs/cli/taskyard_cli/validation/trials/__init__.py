"""`taskyard replay --against`: tries new code on the histories of workflow runs, and runs nothing."""
