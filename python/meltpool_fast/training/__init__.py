"""Training of the surrogate on the solver or on samples, and calibration of the heat source to a machine."""
