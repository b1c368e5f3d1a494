"""Do the items of a list, and keep track of what became of each."""
