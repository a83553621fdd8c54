"""occlum-inspect."""
