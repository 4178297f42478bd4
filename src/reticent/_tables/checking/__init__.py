"""The check of a source, which passes or refuses before any charge. All that it finds is private.

Its verdict depends on the source and the policy alone, and never changes how a row is read.
"""
