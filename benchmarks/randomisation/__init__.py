"""The figures of docs/randomisation.md."""
