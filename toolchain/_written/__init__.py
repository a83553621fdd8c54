"""Brings hand-written assembly into the form that a compiler writes, before it is parsed.

Each step takes a list of `Line` and gives one. `_parse/written.py` runs them in order.
"""
