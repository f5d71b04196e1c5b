"""Sphinx's settings."""

import re

import sktensor_neural

project, release = "sktensor-neural", sktensor_neural.__version__
extensions = [
    "sphinx.ext.autodoc",
    "sphinx.ext.autosummary",
    "numpydoc",
    "sphinx_gallery.gen_gallery",
]
default_role = "literal"
templates_path = ["_templates"]
exclude_patterns = ["_templates"]
autodoc_typehints = "none"
numpydoc_show_class_members = False
sphinx_gallery_conf = {
    "examples_dirs": "../examples",
    "gallery_dirs": "gallery",
    "filename_pattern": r"\.py",
    "within_subsection_order": "FileNameSortKey",
    "download_all_examples": False,
    "write_computation_times": False,
}
html_theme = "furo"
html_title = project
html_show_copyright = False


def _unlink(app, what, name, obj, options, lines):
    """Inherited docstrings refer to pages of scikit-learn's manual, which is not built here."""
    if (getattr(obj, "__module__", None) or "").startswith("sklearn."):
        lines[:] = [re.sub(r":ref:`[^`]*`", "scikit-learn's manual", line) for line in lines]


def setup(app):
    app.connect("autodoc-process-docstring", _unlink)
