"""From the user's SQL to a relation. Nothing here reads a private row."""
