"""What `dialect` uses of `_sources.spellings`, in Spark SQL."""

from functools import partial

from reticent._sources import spellings
from reticent._tables.engines.spark.cells import ON_SPARK

decimal_comma = partial(spellings.decimal_comma, sql=ON_SPARK)
