"""Reads assembly text into the values of `_ir`, and refuses what no pass could instrument."""
