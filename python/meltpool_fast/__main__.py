"""`python -m meltpool_fast`, for where the `meltpool` script is not on the path."""

from meltpool_fast.cli import main

main()
