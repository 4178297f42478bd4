"""Check the source, dry run, charge, run and store."""
