"""Which data is which: datasets, their volumes' histories and copies, and their classes."""
