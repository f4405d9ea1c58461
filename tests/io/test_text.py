import numpy as np
import pytest
from numpy.testing import assert_array_equal

from pointel.errors import PointelError

POINTS = [[1.5, -2, 3], [4, 5.25, 6]]


@pytest.mark.parametrize(
    "text",
    [
        "1.5 -2 3\n4 5.25 6",
        "\ufeff1.5 -2 3\r\n4 5.25 6\r\n",
        "1.5 -2 3\r4 5.25 6\r",
        "   1.5  -2\t3 \n\n 4 5.25    6\n\n",
        "1.5\t\t-2\t\t3\n4\t\t5.25\t\t6\n",
        "1.5, -2, 3,\n,,,\n4, 5.25, 6,\n",
        "1.5|\u22122|+3\n4|525e-2|6\n",
        "1,5;-2;3\n4;5,25;6\n",
        "1,5 -2 3\n4 5,25 6\n",
        '"1,5","-2","3"\n"4","5,25","6"\n',
        "sep=;\nSurvey 2024;;\n\nX;Y;Z\n1,5;-2;3\n4;5,25;6\n",
        "A chair\n1.5 -2 3 # seat\n# leg\n4 5.25 6\n",
        "# x y z in metres\n1.5 -2 3\n4 5.25 6\n",
        "z,x,y\n3,1.5,-2\n6,4,5.25\n",
        "# columns: z x y\n3 1.5 -2\n6 4 5.25\n",
        ",x,y,z\n0,1.5,-2,3\n1,4,5.25,6\n",
        "Id Northing (m) Easting (m) Elevation (m)\nP1 -2 1.5 3\nP2 5.25 4 6\n",
        '"Points:0","Points:1","Points:2"\n1.5,-2,3\n4,5.25,6\n',
        "//X,Y,Z\n2\n1.5,-2,3\n4,5.25,6\n",
        "1.5,-2,3,\r\n# next\r\n4,5.25,6,",
        "1\n1.5 -2 3\n1\n4 5.25 6\n",
        "x,y,z\n1.5,-2,3\nx,y,z\n4,5.25,6\n",
    ],
)
def test_each_layout_gives_the_same_points(read_as, text):
    assert read_as(".txt", text).points.tolist() == POINTS


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1 2.O 3\n4 5 6\n", "line 1 has '2.O'"),
        ("1.5m 2m 3m\n4 5 6\n", "line 1 has '1.5m'"),
        ("1 2 3\n\n4 5\n", "line 3 has 2 values"),
        ("1 2 3\n4 5 6 7\n", "line 2 has 4 values"),
        ("1 2\n3 4\n", "has 2 values"),
        ("1.5;2;3\n1,234;5;6\n", "line 2 has '1,234'"),
        ("1 2 3\n1,234.5 5 6\n", "line 2 has '1,234.5'"),
        ("1,5,2,05,3,5\n", "both decimals and columns"),
        ("x,y,z\n1,5,2,5,3,5\n", "line 1 names 3 columns but line 2 has 6"),
        ("id,a,b,c\n1,2,3,4\n", "line 1 .* without x, y and z"),
        ("x,y,z,x\n1,2,3,4\n", "coordinate twice"),
        ("3\n1 2 3\n4 5 6\n", "declares 3 points but holds 2"),
        ("1\n1 2 3\n4 5 6\n", "says 1 points but 2 follow"),
        ("x,y,z\n", "no rows of numbers"),
        ("1 2 3\n".encode("utf-16"), "UTF-8"),
    ],
)
def test_doubt_is_refused_with_its_cause(read_as, text, message):
    with pytest.raises(PointelError, match=message):
        read_as(".txt", text)


@pytest.mark.parametrize("cell", ["nan", "", "NA", "#N/A", "#DIV/0!"])
def test_a_missing_value_keeps_its_row(read_as, cell):
    shape = read_as(".csv", f"{cell},2,3\n{cell},5,6\n7,8,9\n")
    assert_array_equal(shape.points, [[np.nan, 2, 3], [np.nan, 5, 6], [7, 8, 9]])


def test_other_columns_become_fields(read_as):
    named = read_as(".csv", 'Kind,x,y,z,Size\n"oak, old",1,2,3,0.5\nelm,4,5,6,2\n').fields
    assert named["Kind"].tolist() == ["oak, old", "elm"]
    assert named["Size"].tolist() == [0.5, 2]
    assert read_as(".xyz", "1 2 3 4 5\n").fields == {"column4": [4], "column5": [5]}


CLOUD = np.random.default_rng(0).uniform(1, 9, (12, 3)).round(3)


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("", "{0} {1} {2} {3}"),
        ("", "{0}.0,{1},{2},{3},7"),
        ("", "{0}{0}7 {1} {2} {3}"),
        ("", "P{0};{1};{2};{3}"),
        (" X Y Z\n", "{0} {1} {2} {3}"),
        ('"x" "y" "z"\n', '"{0}" {1} {2} {3}'),
        (",x,y,z\n", "{0},{1},{2},{3}"),
        (",0,1,2\n", "{0},{1},{2},{3}"),
        ("0,1,2\n", "{1},{2},{3}"),
    ],
)
def test_a_leading_index_or_name_is_not_x(read_as, header, row):
    rows = "".join(row.format(index, *point) + "\n" for index, point in enumerate(CLOUD))
    assert read_as(".txt", header + rows).points.tolist() == CLOUD.tolist()


@pytest.mark.parametrize("row", ["{0} {1} {2} {3} {4}", "{0} {2} {3} {4}"])
def test_leading_whole_numbers_that_could_be_coordinates_are_refused(read_as, row):
    rows = "".join(
        row.format(*divmod(index, 4), *point) + "\n" for index, point in enumerate(CLOUD)
    )
    with pytest.raises(PointelError, match=r"index or a coordinate.*header"):
        read_as(".xyz", rows)


def test_a_suffix_names_the_columns(read_as):
    assert list(read_as(".xyzn", "1 2 3 0 0 1\n").fields) == ["nx", "ny", "nz"]
    assert list(read_as(".XYZRGB", "1 2 3 0 0 1\n").fields) == ["red", "green", "blue"]
