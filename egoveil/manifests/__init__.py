"""What a dataset stores: its layout, its records and its tables."""
