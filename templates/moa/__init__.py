"""Mixture-of-Agents: proposers answer at once, and an aggregator merges them"""
