"""From noisy totals to estimates and intervals. All of it is post-processing."""
