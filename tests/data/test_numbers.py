import pytest

from pointel import PointelError
from pointel.data.layouts.detect import list_data
from pointel.data.layouts.numbers import Target


@pytest.fixture
def values(tmp_path):
    """From a table's text to the numbers of the files a, b and c."""
    for name in "abc":
        (tmp_path / f"{name}.xyz").write_text("0 0 0\n1 2 3\n")

    def read(text, column=None, as_folder=False):
        (table := tmp_path / "values.csv").write_text(text, "utf-8")
        entries = list_data(tmp_path if as_folder else table, target=Target(column)).entries
        return [entry.label and float(entry.label) for entry in entries]

    return read


@pytest.mark.parametrize("as_folder", [False, True])
@pytest.mark.parametrize(
    "text",
    [
        "file,value\na.xyz,1234.5\nb.xyz,-0.25\nc.xyz,",
        "File;Target\na.xyz;1234,5\nb.xyz;-0,25\nc.xyz;NA",
        "file;Height (m)\na.xyz;1.234,5\nb.xyz;\u22120,250\nc.xyz;-",
        'file,label\na.xyz,"1,234.50"\nb.xyz,-.25\nc.xyz,n/a',
        "file\tmass\na.xyz\t1\u202f234,5 kg\nb.xyz\t-2,5E-01kg\nc.xyz\t",
        ",file,label,height\n0,a.xyz,tree,1234.5\n1,b.xyz,pole,-0.25\n2,c.xyz,car,nan",
        "file,width,value\na.xyz,1,1234.5\nb.xyz,2,-0.25\nc.xyz,3,",
    ],
)
def test_numbers_are_read_as_people_write_them(values, text, as_folder):
    assert values(text, as_folder=as_folder) == [1234.5, -0.25, None]


def test_the_column_settles_what_three_digits_after_a_mark_mean(values):
    assert values("file;value\na.xyz;1,250\nb.xyz;12,500") == [1.25, 12.5]
    assert values("file,value\na.xyz,1.250\nb.xyz,12.500") == [1.25, 12.5]
    assert values("file\tvalue\na.xyz\t1,250\nb.xyz\t12.5") == [1250, 12.5]
    assert values("file;value\na.xyz;1.250\nb.xyz;12,5") == [1250, 12.5]


def test_a_column_can_be_named(values):
    assert values("file,width,height\na.xyz,1,2", "Height") == [2]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("file,height\na.xyz,1\nb.xyz,tall\nc.xyz,2", "line 3: 'tall' is not a number"),
        ("file,value\na.xyz,1\nb.xyz,inf", "line 3: 'inf' is not a number"),
        ("file,value\na.xyz,1\nb.xyz,1.2.3", "line 3: '1.2.3' cannot be read"),
        ("file,value\na.xyz,1\nb.xyz,3-4", "line 3: '3-4' is not a number"),
        ("file,value\na.xyz,1 m\nb.xyz,80 cm", "line 3: '80 cm' has another unit"),
        ('file,value\na.xyz,950\nb.xyz,"1,250"', "line 3: '1,250' cannot be read"),
        ("file,value\na.xyz,1.2\nb.xyz,80 cm", "line 3: '80 cm' has another unit"),
        ("file;value\na.xyz;950\nb.xyz;1.250", "line 3: '1.250' cannot be read"),
        ("file,value\na.xyz,1,5", "line 2 has more cells"),
        ("file,width,height\na.xyz,1,2", "could be in width, height"),
        ("file,label\na.xyz,tree", "no number for any shape"),
    ],
)
def test_doubtful_numbers_are_refused(values, text, message):
    with pytest.raises(PointelError, match=message):
        values(text)


def test_a_regressors_predictions_are_not_taken_for_labels(values):
    with pytest.raises(PointelError, match="no number for any shape"):
        values("file,value,low,high\na.xyz,2,1,3", as_folder=True)
