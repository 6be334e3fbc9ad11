"""LATS: a tree search over actions, with values and reflections"""
