"""The queue, which tells workers where to look and in which order."""
