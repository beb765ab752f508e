"""The toolpath extension of 3MF."""
