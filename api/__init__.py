"""The HTTP service. Its routes are public; its Python is private."""
