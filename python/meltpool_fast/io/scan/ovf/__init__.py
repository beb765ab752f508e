"""OpenVectorFormat."""
