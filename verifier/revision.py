"""Raise this with every fix of a wrong approval, so that trust stores can retire older ones."""

VERIFIER_REVISION = 2
