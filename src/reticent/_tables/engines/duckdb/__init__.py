"""Bounding people in NumPy, a partition of them at a time. It is far quicker than joins in SQL."""
