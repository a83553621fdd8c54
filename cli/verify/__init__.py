"""occlum-verify."""
