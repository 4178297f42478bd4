"""What a release measures, within which bounds, for what share of the budget, and its charge."""
