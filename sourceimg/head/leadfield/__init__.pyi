from .arrays import forward_from_array as forward_from_array
from .joining import join_forwards as join_forwards
from .reading import find_companion_files as find_companion_files
from .reading import read_leadfield as read_leadfield
