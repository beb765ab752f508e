"""The settings of a job, and the surrogate and finite-volume engines that evaluate a layer."""
