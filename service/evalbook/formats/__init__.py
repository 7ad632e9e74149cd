"""Bytes to cells and back: CSV, Excel, JSON, Parquet, Arrow and stored chunks."""
