"""DuckDB as an engine. It bounds people in NumPy where it can, which is far quicker than SQL."""
