"""Helpers for notebook 06, whose experiments join the parts of several papers.

This subpackage imports the five others, and none of them imports it.
"""
