"""Read tensors and tables, check them, and map their ids to the rows of a model."""
