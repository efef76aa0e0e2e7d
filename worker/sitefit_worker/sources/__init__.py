"""A dataset's snapshots, each a `Source`: in memory, streamed from Parquet, or mapped over a Dask cluster."""
