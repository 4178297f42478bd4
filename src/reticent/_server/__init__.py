"""A table served to analysts who may not see its rows. docs/guides/service.md has the promise."""
