"""The built-in formats. Each has one file or folder here, and one registration below."""

from pointel.io.formats.e57 import read_e57
from pointel.io.formats.gltf import read_gltf
from pointel.io.formats.las.reader import read_las
from pointel.io.formats.las.writer import write_las, write_laz
from pointel.io.formats.npy import read_npy, read_npz, write_npz
from pointel.io.formats.obj import read_obj
from pointel.io.formats.off import read_off
from pointel.io.formats.pcd import read_pcd
from pointel.io.formats.ply.reader import read_ply
from pointel.io.formats.ply.writer import write_ply
from pointel.io.formats.stl import read_stl
from pointel.io.formats.text.reader import read_text
from pointel.io.formats.text.writer import write_csv
from pointel.io.registry import register_format

register_format(".ply", read_ply, write_ply)
register_format(".las", read_las, write_las)
register_format(".laz", read_las, write_laz)
register_format(".csv", read_text, write_csv)
register_format([".xyz", ".pts", ".txt", ".asc"], read_text)
register_format(".npz", read_npz, write_npz)
register_format(".npy", read_npy)
register_format(".pcd", read_pcd)
register_format(".e57", read_e57)
register_format(".obj", read_obj)
register_format(".stl", read_stl)
register_format([".off", ".coff"], read_off)
register_format([".gltf", ".glb"], read_gltf)
