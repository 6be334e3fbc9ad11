"""The version of qitos."""

VERSION = "0.3.0"
"""Raise it when a prompt changes. A run from another version then still finds its finished calls,
because they are matched by position and not by the hash of their input."""
