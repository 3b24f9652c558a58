"""`Client` and `SyncClient`, with which a program publishes tasks and follows them."""
