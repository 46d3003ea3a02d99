"""From CSV and Parquet to samples. These modules import Arrow, so are loaded only when used."""
