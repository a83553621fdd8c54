"""Workers and the parser processes that they run. They hold no key and no token."""
