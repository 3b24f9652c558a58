"""In-memory forms of what the planner talks to, and virtual time, so that tests can run the real runtime.

The NATS server is `taskyard.testing.memory`.
The journals, the queues, the catalog and the stores have no copies here: their own adapters run on a `MemoryBus`.
"""
