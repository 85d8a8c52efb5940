"""PyVista backend: windows, movies and VTK files."""
