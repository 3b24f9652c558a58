"""The audit's database and files: sealing events into them, and verifying them."""
