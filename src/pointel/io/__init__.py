"""Files to and from `Shape`. Importing this costs only NumPy: other libraries load on first use."""

from pointel.io.attributes import attribute, withheld
from pointel.io.checks import MAX_FACES, MAX_POINTS
from pointel.io.formats.npy import from_array  # importing `formats` registers the built-in ones
from pointel.io.geodesy import to_cartesian
from pointel.io.image import IMAGE_SUFFIXES, MAX_PIXELS, read_image
from pointel.io.label_fields import passed_over
from pointel.io.labelled import Labelled
from pointel.io.labels import PartLabels, label_files, part_labels, part_names, possible_labels
from pointel.io.registry import (
    LABELLED_SUFFIXES,
    SUFFIXES,
    companion_files,
    has_added_formats,
    is_shape_file,
    read,
    register_format,
)
from pointel.io.shape import UNLABELLED, Axis, Shape
from pointel.io.table import read_table
from pointel.io.writing import added_names, write_labelled, write_values

__all__ = [
    "IMAGE_SUFFIXES",
    "LABELLED_SUFFIXES",
    "MAX_FACES",
    "MAX_PIXELS",
    "MAX_POINTS",
    "SUFFIXES",
    "UNLABELLED",
    "Axis",
    "Labelled",
    "PartLabels",
    "Shape",
    "added_names",
    "attribute",
    "companion_files",
    "from_array",
    "has_added_formats",
    "is_shape_file",
    "label_files",
    "part_labels",
    "part_names",
    "passed_over",
    "possible_labels",
    "read",
    "read_image",
    "read_table",
    "register_format",
    "to_cartesian",
    "withheld",
    "write_labelled",
    "write_values",
]
