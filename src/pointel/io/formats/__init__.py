"""The built-in formats. Each has one file or folder here, and one registration below."""

from pointel.io.formats.e57 import read_e57
from pointel.io.formats.gltf.asset import buffer_files
from pointel.io.formats.gltf.reader import read_gltf
from pointel.io.formats.kitti import is_scan, label_files, read_kitti
from pointel.io.formats.las.reader import read_las
from pointel.io.formats.las.writer import write_las, write_laz
from pointel.io.formats.npy import field_files, is_cloud, read_npy, read_npz, write_npz
from pointel.io.formats.obj import material_files, read_obj
from pointel.io.formats.off import read_off
from pointel.io.formats.pcd import read_pcd
from pointel.io.formats.ply.reader import read_ply
from pointel.io.formats.ply.writer import write_ply
from pointel.io.formats.ptx import read_ptx
from pointel.io.formats.step import read_step
from pointel.io.formats.stl import read_stl
from pointel.io.formats.text.headerless import BY_SUFFIX
from pointel.io.formats.text.reader import read_text
from pointel.io.formats.text.writer import write_csv
from pointel.io.formats.threemf import read_3mf
from pointel.io.registry import register_format

register_format(".ply", read_ply, write_ply)
register_format(".las", read_las, write_las)
register_format(".laz", read_las, write_laz)
register_format(".csv", read_text, write_csv)
register_format([".xyz", ".pts", ".txt", ".asc", *BY_SUFFIX], read_text)
register_format(".npz", read_npz, write_npz)
register_format(".npy", read_npy, recognise=is_cloud, companions=field_files)
register_format(".pcd", read_pcd)
register_format(".e57", read_e57)
register_format(".obj", read_obj, companions=material_files)
register_format(".stl", read_stl)
register_format([".off", ".coff"], read_off)
register_format(".gltf", read_gltf, companions=buffer_files)
register_format(".glb", read_gltf)
register_format([".step", ".stp"], read_step)
register_format(".3mf", read_3mf)
register_format(".ptx", read_ptx)
register_format(".bin", read_kitti, recognise=is_scan, companions=label_files)
