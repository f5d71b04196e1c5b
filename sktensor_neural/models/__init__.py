"""What a model is: embedding rows, an interaction between them, and a likelihood."""
