"""Jobs, from their admission to their end."""
