"""A module or a folder for each command. Flags and output are public; the Python is private."""
