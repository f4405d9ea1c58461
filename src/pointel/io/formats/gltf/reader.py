"""glTF 2 and GLB. Our own, because trimesh gives zeros for Draco and takes a second to import.

The default scene is read at rest: animations and morph targets are left out.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

import numpy as np

from pointel.io.checks import check_limits, damaged
from pointel.io.columns import NORMALS, RGBA, merge
from pointel.io.formats.gltf.asset import Asset, Json, unreadable
from pointel.io.placement import assembled, rotation_matrix, transformed
from pointel.io.polygons import strip_triangles, with_polygons
from pointel.io.shape import Shape
from pointel.io.textures import find_beside, load_texture, sample_texture

POINTS, TRIANGLES, STRIP, FAN = 0, 4, 5, 6


class Placed(NamedTuple):
    """One use of a mesh."""

    name: str
    mesh: Json
    transform: np.ndarray  # [4, 4]
    joints: np.ndarray | None = None  # [J, 4, 4], which place a skinned mesh instead

    @property
    def primitives(self) -> list[Json]:
        return [each for each in self.mesh["primitives"] if "POSITION" in each["attributes"]]


def read_gltf(path: Path) -> Shape:
    asset = Asset(path.read_bytes(), path.parent)
    shape = read_scene(asset)
    return replace(shape, read_materials=_read_materials) if "materials" in asset.tree else shape


def read_scene(asset: Asset, named_by_mesh: bool = False) -> Shape:
    """The default scene, with a group for each node that has a mesh."""
    placed = [each for each in _placed_meshes(asset) if each.primitives]
    accessors = asset.tree.get("accessors", [])
    primitives = [primitive for each in placed for primitive in each.primitives]
    check_limits(
        sum(accessors[each["attributes"]["POSITION"]]["count"] for each in primitives),
        sum(accessors[each["indices"]]["count"] for each in primitives if "indices" in each) // 3,
    )
    parts = [merge([_read_primitive(asset, p, each) for p in each.primitives]) for each in placed]
    names = [(named_by_mesh and each.mesh.get("name")) or each.name for each in placed]
    return assembled(parts, list(map(str, names)))


def _placed_meshes(asset: Asset) -> Iterator[Placed]:
    nodes, meshes = asset.tree.get("nodes", []), asset.tree.get("meshes", [])
    if not nodes:
        yield from (Placed(mesh.get("name", ""), mesh, np.eye(4)) for mesh in meshes)
        return
    children = {child for node in nodes for child in node.get("children", [])}
    roots = shown = [index for index in range(len(nodes)) if index not in children]
    if asset.tree.get("scenes"):
        shown = asset.tree["scenes"][asset.tree.get("scene", 0)].get("nodes", [])
    for index, (transform, inherited) in _walk(nodes, shown).items():
        node, joints = nodes[index], None
        if "mesh" not in node:
            continue
        if "skin" in node:  # the specification has the node's own transform ignored
            skin, poses = asset.tree["skins"][node["skin"]], _walk(nodes, roots)
            transform, joints = np.eye(4), np.array([poses[each][0] for each in skin["joints"]])
            if "inverseBindMatrices" in skin:
                inverses = asset.array(skin["inverseBindMatrices"]).reshape(-1, 4, 4)
                joints = joints @ inverses[: len(joints)].transpose(0, 2, 1)
        mesh = meshes[node["mesh"]]
        yield Placed(node.get("name") or mesh.get("name") or inherited, mesh, transform, joints)


def _walk(nodes: list[Json], roots: list[int]) -> dict[int, tuple[np.ndarray, str]]:
    """Depth first: each node's 4 x 4 transform, and the name of the nearest named one above it."""
    found: dict[int, tuple[np.ndarray, str]] = {}
    pending = [(root, np.eye(4), "") for root in reversed(roots)]
    while pending:
        index, parent, inherited = pending.pop()
        if index in found:
            raise damaged(f"node {index} occurs twice in the scene")
        node = nodes[index]
        if "EXT_mesh_gpu_instancing" in node.get("extensions", {}):
            raise unreadable("EXT_mesh_gpu_instancing")
        transform, name = parent @ _local_transform(node), node.get("name") or inherited
        found[index] = transform, inherited
        pending += [(child, transform, name) for child in reversed(node.get("children", []))]
    return found


def _local_transform(node: Json) -> np.ndarray:
    if "matrix" in node:
        return np.array(node["matrix"], np.float64).reshape(4, 4).T
    x, y, z, w = node.get("rotation", (0, 0, 0, 1))
    transform = np.eye(4)
    transform[:3, :3] = rotation_matrix(w, x, y, z) * node.get("scale", 1)
    transform[:3, 3] = node.get("translation", 0)
    return transform


def _read_primitive(
    asset: Asset, primitive: Json, placed: Placed, uv_name: str | None = None
) -> Shape:
    skin = () if placed.joints is None else ("JOINTS_", "WEIGHTS_")
    wanted = ("POSITION", "COLOR_0", "NORMAL", "_", uv_name or "_", *skin)
    arrays = asset.arrays(primitive, [n for n in primitive["attributes"] if n.startswith(wanted)])
    points, mode = arrays.pop("POSITION"), primitive.get("mode", TRIANGLES)
    indices = arrays.pop("indices").ravel() if "indices" in arrays else None
    fields: dict[str, np.ndarray] = {}
    for name, values in arrays.items():
        if len(values) != len(points):
            raise damaged(f"{name} has {len(values):,} rows for {len(points):,} vertices")
        if channels := {"COLOR_0": RGBA, "NORMAL": NORMALS, uv_name: ("u", "v")}.get(name):
            fields.update(zip(channels, values.T))
        elif values.shape[1] == 1:
            fields[name] = values[:, 0]
    if placed.joints is not None and "JOINTS_0" in arrays:
        points = _skinned(points, fields, arrays, placed.joints)
    if mode == POINTS and indices is not None:
        points, fields = points[indices], {name: fields[name][indices] for name in fields}
    faces = _triangles(np.arange(len(points)) if indices is None else indices, mode)
    cloud = Shape(points, fields=fields, up="y")
    shape = with_polygons(cloud, faces.ravel(), np.full(len(faces), 3))
    return transformed(shape, placed.transform)


def _skinned(
    points: np.ndarray,
    fields: dict[str, np.ndarray],
    arrays: dict[str, np.ndarray],
    joints: np.ndarray,
) -> np.ndarray:
    """The points as their joints place them. The normals in `fields` are turned with them."""
    blend = np.zeros((len(points), 3, 4))
    for name in filter(lambda name: name.startswith("JOINTS_"), arrays):
        for joint, weight in zip(arrays[name].T, arrays[name.replace("JOINTS", "WEIGHTS")].T):
            blend += joints[joint, :3] * weight[:, None, None]
    if NORMALS[0] in fields:
        normals = [fields[name] for name in NORMALS]
        fields.update(zip(NORMALS, np.einsum("nij,jn->in", blend[..., :3], normals)))
    return np.einsum("nij,nj->ni", blend[..., :3], points) + blend[..., 3]


def _triangles(rows: np.ndarray, mode: int) -> np.ndarray:
    if mode == TRIANGLES:
        return rows.reshape(-1, 3)
    if mode == STRIP:
        return strip_triangles(rows)
    first = np.arange(len(rows) - 2 if mode == FAN else 0)  # points and lines have no faces
    return rows[np.column_stack([0 * first, first + 1, first + 2])]


def _read_materials(path: Path) -> np.ndarray | None:
    asset = Asset(path.read_bytes(), path.parent)
    texture_at = cache(partial(_texture, asset))
    colours, is_coloured = [], False
    for placed in _placed_meshes(asset):
        for primitive in placed.primitives:
            has_material = "material" in primitive
            material = asset.tree["materials"][primitive["material"]] if has_material else {}
            base = material.get("pbrMetallicRoughness", {})
            is_coloured |= "baseColorFactor" in base or "baseColorTexture" in base
            mapping = base.get("baseColorTexture", {})
            mesh = _read_primitive(
                asset, primitive, placed, f"TEXCOORD_{mapping.get('texCoord', 0)}"
            )
            if mesh.faces is None:
                continue
            colour = np.ones((len(mesh.faces), 3, 3), np.float32)
            if mapping and "u" in mesh.fields:
                uv = _moved_uv(np.column_stack([mesh.fields["u"], mesh.fields["v"]]), mapping)
                colour = sample_texture(texture_at(mapping["index"]), uv[mesh.faces], v_is_up=False)
            colours.append(colour * np.array(base.get("baseColorFactor", [1] * 3)[:3], np.float32))
    return np.concatenate(colours) if is_coloured else None


def _moved_uv(uv: np.ndarray, mapping: Json) -> np.ndarray:
    change = mapping.get("extensions", {}).get("KHR_texture_transform", {})
    cos, sin = np.cos(change.get("rotation", 0)), np.sin(change.get("rotation", 0))
    return (uv * change.get("scale", 1)) @ [[cos, -sin], [sin, cos]] + change.get("offset", 0)


def _texture(asset: Asset, index: int) -> np.ndarray:
    texture = asset.tree["textures"][index]
    source = texture if "source" in texture else texture["extensions"]["EXT_texture_webp"]
    image = asset.tree["images"][source["source"]]
    if "bufferView" in image:
        return load_texture(bytes(asset.view_bytes(image["bufferView"])))
    if image["uri"].startswith("data:"):
        return load_texture(asset.load(image["uri"]))
    return load_texture(find_beside(asset.folder, unquote(image["uri"])))
