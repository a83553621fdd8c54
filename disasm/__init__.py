"""Private: from the bytes of a file to its reachable instructions."""
