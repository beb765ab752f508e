"""America Makes (OASIS) XML layers."""
