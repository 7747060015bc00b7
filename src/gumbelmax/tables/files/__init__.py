"""CSV, TSV, JSON Lines and Parquet files: find them, read them in blocks, and write the winners."""
