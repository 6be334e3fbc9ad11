"""Scripts for the chosen interpreter, which may be as old as 3.8 and lack qitos.

Use only the standard library here, and import only relatively.
"""
