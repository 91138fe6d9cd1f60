"""The project's own chores. The Makefile runs them."""
