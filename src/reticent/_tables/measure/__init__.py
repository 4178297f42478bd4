"""The only holder of exact values, which it turns into noisy ones."""
