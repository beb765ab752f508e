"""Result files: Parquet, CSV and VTK."""
