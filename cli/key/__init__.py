"""occlum-key."""
