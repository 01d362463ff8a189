"""A local folder of Parquet files."""
