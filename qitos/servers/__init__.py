"""The web servers."""
