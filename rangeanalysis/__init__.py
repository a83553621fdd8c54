"""Private: from instructions to what is known of each register where."""
