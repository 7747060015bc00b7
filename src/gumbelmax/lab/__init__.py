"""The page that `gumbelmax lab` serves: read the controls, run the library, show the result."""

from importlib.util import find_spec

if not (find_spec("dash") and find_spec("plotly")):
    raise ImportError("the lab needs Dash and Plotly; install gumbelmax with its extra 'lab'")
