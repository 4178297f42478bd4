"""Bounding people in NumPy, a pile of them at a time. It is far quicker than joins in SQL."""
