import numpy as np
import pytest
from numpy.testing import assert_allclose

from pointel.io import Shape, attribute, from_array

COLOUR, NORMAL = [[1, 0, 0.2]], [[0, 0.6, -0.8]]


def named(names, values):
    return Shape(np.zeros((1, 3)), fields=dict(zip(names.split(), np.asarray(values)[:, None])))


@pytest.mark.parametrize(
    ("kind", "names", "values", "expected"),
    [
        ("colour", "red green blue", np.uint8([255, 0, 51]), COLOUR),
        ("colour", "red green blue", np.uint8([1, 0, 0]), [[1 / 255, 0, 0]]),
        ("colour", "Red Green Blue", np.uint16([65535, 0, 13107]), COLOUR),
        ("colour", "red green blue", np.uint16([255, 0, 51]), COLOUR),
        ("colour", "R G B", [255.0, 0, 51], COLOUR),
        ("colour", "diffuse_red diffuse_green diffuse_blue", [1, 0, 0.2], COLOUR),
        ("colour", "rgb", np.uint32([0xFFFF0033]).view("f4"), COLOUR),
        ("colour", "rgba", np.uint32([0x80FF0033]), COLOUR),
        ("colour", "red green blue", [1.02, 0, 0.2], COLOUR),
        ("colour", "f_dc_0 f_dc_1 f_dc_2", [9, -9, -0.3 / 0.28209479], COLOUR),
        ("normals", "Nx Ny Nz", [0, 3, -4], NORMAL),
        ("normals", "normal_x normal_y normal_z", [0, 3, -4], NORMAL),
        ("intensity", "scalar_Intensity", [-1613], [[-1613]]),
    ],
)
def test_named_fields(kind, names, values, expected):
    found = attribute(named(names, values), kind)
    assert found.dtype == np.float32
    assert_allclose(found, expected, rtol=1e-6)


@pytest.mark.parametrize(
    ("extras", "expected"),
    [
        ([], {}),
        ([7], {"intensity": [[7]]}),
        ([255, 0, 51], {"colour": COLOUR}),
        ([0, 0.6, -0.8], {"normals": NORMAL}),
        ([0, 0.6, -0.8, 12], {"normals": NORMAL}),
        ([-900, 255, 0, 51], {"intensity": [[-900]], "colour": COLOUR}),
        ([255, 0, 51, 255], {"colour": COLOUR}),
        ([10, 20, 30, 40], {}),
        ([255, 0, 51, 0, 0.6, -0.8], {"colour": COLOUR, "normals": NORMAL}),
        ([0, 0.6, -0.8, 255, 0, 51], {"colour": COLOUR, "normals": NORMAL}),
    ],
)
def test_columns_without_a_header(extras, expected):
    shape = from_array([[1, 2, 3, *extras]], "array")
    for kind in "colour", "normals", "intensity":
        if kind in expected:
            assert_allclose(attribute(shape, kind), expected[kind], rtol=1e-6)
        else:
            assert attribute(shape, kind) is None
