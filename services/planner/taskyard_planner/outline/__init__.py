"""A task as the console draws it: folded, and in pages, so that a reply is small however large the task is."""
