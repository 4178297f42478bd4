"""What a query means: typed expressions, a tree of relations, and the privacy rule of each node."""
