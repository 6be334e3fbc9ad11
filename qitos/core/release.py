"""The version of qitos."""

VERSION = "0.6.0"
"""Raise it when a prompt or the digest of a workspace changes. A run from another version then
still finds its finished calls, since they are matched by position and not by their input's hash."""
