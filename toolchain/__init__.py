"""occlum-cc, which no verdict trusts. Its flags are public; its Python is private."""
