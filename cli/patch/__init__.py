"""occlum-patch."""
