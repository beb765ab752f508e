"""Running an engine over a build: batching, threads, Dask clusters and resumable data sets."""
