"""`taskyard replay --against`: tries new code on the histories of workflow runs, and runs nothing.

The list of open runs comes from the auditor, since no planner holds a parked one. Each history is replayed with a
replica's own `Execution`, in a child process that a hang cannot outlast.
"""
