"""STEP and 3MF."""

import io
import sys
import zipfile

import numpy as np
import pytest
from numpy.testing import assert_allclose

from pointel.errors import PointelError
from pointel.io import attribute, read

# One square face with sides of 2, and the least that makes it a product.
STEP = """ISO-10303-21;
HEADER;FILE_DESCRIPTION((''),'2;1');FILE_NAME('','',(''),(''),'','','');
FILE_SCHEMA(('AUTOMOTIVE_DESIGN'));ENDSEC;
DATA;
#1=APPLICATION_CONTEXT('');#2=PRODUCT_CONTEXT('',#1,'');#3=PRODUCT('Lid','Lid','',(#2));
#4=PRODUCT_DEFINITION_FORMATION('','',#3);#5=PRODUCT_DEFINITION_CONTEXT('',#1,'design');
#6=PRODUCT_DEFINITION('','',#4,#5);#7=PRODUCT_DEFINITION_SHAPE('','',#6);
#8=SHAPE_DEFINITION_REPRESENTATION(#7,#9);#9=SHAPE_REPRESENTATION('',(#20),#10);
#10=(GEOMETRIC_REPRESENTATION_CONTEXT(3)GLOBAL_UNIT_ASSIGNED_CONTEXT((#11))
REPRESENTATION_CONTEXT('',''));
#11=(UNIT);#12=(LENGTH_UNIT()NAMED_UNIT(*)SI_UNIT(.MILLI.,.METRE.));
#13=LENGTH_MEASURE_WITH_UNIT(LENGTH_MEASURE(25.4),#12);
#14=DIMENSIONAL_EXPONENTS(1.,0.,0.,0.,0.,0.,0.);
#20=SHELL_BASED_SURFACE_MODEL('',(#21));#21=OPEN_SHELL('',(#22));
#22=FACE_SURFACE('',(#23),#25,.T.);#23=FACE_OUTER_BOUND('',#24,.T.);
#24=POLY_LOOP('',(#30,#31,#32,#33));#25=PLANE('',#26);#26=AXIS2_PLACEMENT_3D('',#30,#27,#28);
#27=DIRECTION('',(0.,0.,1.));#28=DIRECTION('',(1.,0.,0.));
#30=CARTESIAN_POINT('',(0.,0.,3.));#31=CARTESIAN_POINT('',(2.,0.,3.));
#32=CARTESIAN_POINT('',(2.,2.,3.));#33=CARTESIAN_POINT('',(0.,2.,3.));
ENDSEC;
END-ISO-10303-21;
"""
TRIANGLE = (
    '<mesh><vertices><vertex x="0" y="0" z="0"/><vertex x="1" y="0" z="0"/>'
    '<vertex x="0" y="2" z="0"/></vertices>'
    '<triangles><triangle v1="0" v2="1" v3="2"/></triangles></mesh>'
)


@pytest.mark.parametrize(
    ("unit", "millimetres"),
    [
        ("LENGTH_UNIT()NAMED_UNIT(*)SI_UNIT(.MILLI.,.METRE.)", 1),
        ("LENGTH_UNIT()NAMED_UNIT(*)SI_UNIT($,.METRE.)", 1000),
        ("CONVERSION_BASED_UNIT('INCH',#13)LENGTH_UNIT()NAMED_UNIT(#14)", 25.4),
    ],
)
def test_step_comes_in_millimetres(read_as, unit, millimetres):
    pytest.importorskip("cascadio")
    shape = read_as(".STP", STEP.replace("(UNIT)", f"({unit})"))
    assert_allclose(shape.points.max(axis=0), np.array([2, 2, 3]) * millimetres, rtol=1e-6)
    assert (shape.up, len(shape.faces), shape.group_names) == ("z", 2, ("Lid",))


def test_step_refusals(read_as, monkeypatch):
    with pytest.raises(PointelError, match="truncated"):
        read_as(".step", STEP[:-40])
    monkeypatch.setitem(sys.modules, "cascadio", None)
    with pytest.raises(PointelError, match=r"pip install .pointel\[step\]"):
        read_as(".step", STEP)


def test_step_files_match_the_stl_beside_them(real_data, subtests):
    pytest.importorskip("cascadio")
    for path in sorted((real_data / "cad_files").glob("*/*.step")):
        with subtests.test(path.name):
            boxes, areas = [], []
            for shape in read(path), read(path.with_suffix(".stl")):
                a, b, c = shape.points[shape.faces.T]
                boxes.append([shape.points.min(axis=0), shape.points.max(axis=0)])
                areas.append(np.linalg.norm(np.cross(b - a, c - a), axis=1).sum())
            assert_allclose(*boxes, atol=0.002 * np.ptp(boxes[1], axis=0).max())
            assert areas[0] == pytest.approx(areas[1], rel=0.01)


def package(**models):
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        target = '<Relationship Target="/3D/main.model" Type="http://x/2013/01/3dmodel"/>'
        archive.writestr("_rels/.rels", f"<Relationships>{target}</Relationships>")
        for name, text in models.items():
            archive.writestr(f"3D/{name}.model", text)
    return file.getvalue()


def test_3mf_units_components_and_colours(read_as):
    other = f"""<model unit="inch"><resources>
        <basematerials id="9"><base displaycolor="#FF0033"/></basematerials>
        <object id="1" pid="9" pindex="0">{TRIANGLE}</object></resources></model>"""
    main = f"""<model unit="inch"><resources>
        <object id="1" name="unused">{TRIANGLE}</object>
        <object id="2" name="bolt"><components>
        <component objectid="1" p:path="/3D/other.model" transform="0 1 0 -1 0 0 0 0 1 0 0 0"/>
        </components></object></resources><build><item objectid="2"/>
        <item objectid="2" transform="1 0 0 0 1 0 0 0 1 10 0 0"/></build></model>"""
    shape = read_as(".3mf", package(main=main, other=other))
    assert_allclose(shape.points[[1, 2, 5]] / 25.4, [[0, 1, 0], [-2, 0, 0], [8, 0, 0]])
    assert shape.face_fields["group"].tolist() == [0, 1] and shape.group_names == ("bolt", "bolt")
    assert_allclose(attribute(shape, "colour"), [[1, 0, 0.2]] * 6)


def test_3mf_object_that_contains_itself(read_as):
    component = '<object id="1"><components><component objectid="1"/></components></object>'
    with pytest.raises(PointelError, match="contains itself"):
        read_as(".3mf", package(main=f'<model>{component}<item objectid="1"/></model>'))
