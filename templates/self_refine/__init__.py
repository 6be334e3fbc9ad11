"""Self-Refine: drafts, gives itself feedback, and refines"""
