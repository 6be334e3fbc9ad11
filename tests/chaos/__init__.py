"""Drives runs through a seeded schedule of faults, and audits them. See docs/chaos.md."""
