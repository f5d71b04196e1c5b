"""Train temporal models, and keep the result."""
