"""Models in which an entity's row is a function of time. Training times span [0, 1]."""
