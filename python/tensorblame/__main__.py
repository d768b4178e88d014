"""`python -m tensorblame` prints the prefix that holds the headers, library and CMake package."""

import os

print(os.path.dirname(__file__))
