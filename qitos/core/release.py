"""The version of qitos."""

VERSION = "0.2.0"
"""Raise it when a prompt changes: only a run begun by another version replays by place."""
