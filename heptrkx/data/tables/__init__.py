"""Columns of numbers from CSV, Parquet and ROOT files, in pieces. Nothing here knows of hits."""
