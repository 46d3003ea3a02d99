"""Users' data sets: uploaded files, and registered folders."""
