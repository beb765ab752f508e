"""Common Layer Interface files: ASCII, binary and CLI+."""
