"""What every command needs: the version, escaping, errors and argument parsing. Private."""
