"""The path files of 3DThesis, Myna, AdditiveFOAM, Finch, Raptor and adamantine."""
