"""Timings of the engine beside other tools. Run them with `make bench`."""
