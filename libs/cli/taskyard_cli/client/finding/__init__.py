"""Finding tasks by filters, to list, cancel or retry them."""
