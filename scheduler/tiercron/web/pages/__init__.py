"""One module for each page: what it reads, and which template shows it. All of it blocks."""
