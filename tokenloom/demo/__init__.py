"""Two synthetic hospitals, and a project that tokenizes them."""
