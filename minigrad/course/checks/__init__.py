"""The exercises' checks: `lessonNN.py` holds those of lesson NN, and is found by its name.
`project.py` holds the project's.

Students can read these files, so a check takes its right answer from an independent source (finite
differences, the large batch, a closed form, the library) and never from a model solution.
"""

import tomllib
from pathlib import Path

HINTS = tomllib.loads(Path(__file__).with_name("hints.toml").read_text("utf-8"))
ERRORS = tomllib.loads(Path(__file__).with_name("errors.toml").read_text("utf-8"))["errors"]
