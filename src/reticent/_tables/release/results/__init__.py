"""From noisy totals to a statement's result, with its intervals. All of it is post-processing."""
