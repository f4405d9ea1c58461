"""Files to and from `Shape`. Importing this costs only NumPy: other libraries load on first use."""

from pointel.io.attributes import attribute, withheld
from pointel.io.checks import MAX_FACES, MAX_POINTS
from pointel.io.formats.numpy.reader import from_array
from pointel.io.geodesy import to_cartesian
from pointel.io.image import IMAGE_SUFFIXES, MAX_PIXELS, read_image
from pointel.io.label_fields import passed_over, possible_labels
from pointel.io.labels import UNLABELLED, PartLabels, label_files, part_labels
from pointel.io.reading import SUFFIXES, read
from pointel.io.shape import Axis, Shape
from pointel.io.table import read_table
from pointel.io.writing import LABELLED_SUFFIXES, added_names, write_labelled

__all__ = [
    "IMAGE_SUFFIXES",
    "LABELLED_SUFFIXES",
    "MAX_FACES",
    "MAX_PIXELS",
    "MAX_POINTS",
    "SUFFIXES",
    "UNLABELLED",
    "Axis",
    "PartLabels",
    "Shape",
    "added_names",
    "attribute",
    "from_array",
    "label_files",
    "part_labels",
    "passed_over",
    "possible_labels",
    "read",
    "read_image",
    "read_table",
    "to_cartesian",
    "withheld",
    "write_labelled",
]
