"""Result tables: their columns, conditions and stored metadata."""
