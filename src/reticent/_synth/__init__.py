"""Synthetic tables: marginals that are chosen and measured privately, and rows drawn from them."""
