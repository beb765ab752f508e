"""Feed-forward control of the laser power, which holds one size of the melt pool at a set point.

optimize.py has the entry points, build_optimizer.py the pass over the layers, and layer_optimizer.py the iteration
for one layer. docs/theory/optimization.md describes the method.
"""
