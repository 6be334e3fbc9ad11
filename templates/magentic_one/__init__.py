"""Magentic-One: plans, hands work to specialists, and replans when it stalls"""
