"""The commands and report formats. Flags and output are public; the Python is private."""
