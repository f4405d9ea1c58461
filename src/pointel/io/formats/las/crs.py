"""The kind and units of a LAS file's CRS. Our own, because pyproj is large and nothing more is
needed: points are never moved from one CRS to another."""

import re
from collections.abc import Mapping

import numpy as np

from pointel.io.shape import Crs

GEO_KEYS, WKT = (b"LASF_Projection", 34_735), (b"LASF_Projection", 2112)
MODEL, GEOGRAPHIC, PROJECTED, LINEAR_UNIT = 1024, 2048, 3072, 3076  # GeoTIFF keys
VERTICAL, VERTICAL_UNIT = 4096, 4099
FOOT, SURVEY_FOOT = 0.3048, 1200 / 3937
# In metres, by EPSG code: of a unit, and of a vertical CRS.
UNITS = {9001: 1.0, 9002: FOOT, 9003: SURVEY_FOOT, 9036: 1000.0, 1033: 0.01, 1025: 0.001}
HEIGHTS = {5703: 1.0, 3855: 1.0, 5773: 1.0, 5702: SURVEY_FOOT, 6360: SURVEY_FOOT, 8228: FOOT}
UTM_ZONES = range(32_601, 32_761), range(26_901, 26_924), range(25_828, 25_839), range(6328, 6349)


def declared_crs(records: Mapping[tuple[bytes, int], bytes], prefers_wkt: bool) -> Crs | None:
    """From the data of the VLRs and EVLRs, by user and number. The header says which counts."""
    from_wkt = _from_wkt(records.get(WKT, b"").decode(errors="replace").upper())
    from_keys = _from_geo_keys(records.get(GEO_KEYS, b""))
    return (from_wkt or from_keys) if prefers_wkt else (from_keys or from_wkt)


def _from_geo_keys(data: bytes) -> Crs | None:
    entries = np.frombuffer(data, "<u2", len(data) // 8 * 4).reshape(-1, 4)[1:].tolist()
    keys = {key: value for key, location, _, value in entries if location == 0 and value}
    vertical = UNITS.get(keys.get(VERTICAL_UNIT, 0)) or HEIGHTS.get(keys.get(VERTICAL, 0))
    if keys.get(MODEL) == 3:
        return Crs("geocentric")
    if keys.get(MODEL) == 1 or PROJECTED in keys:
        is_utm = any(keys.get(PROJECTED, 0) in zones for zones in UTM_ZONES)
        return _projected(UNITS.get(keys.get(LINEAR_UNIT, 9001 if is_utm else 0)), vertical)
    if keys.get(MODEL) == 2 or GEOGRAPHIC in keys:
        return Crs("geographic", vertical or 1.0)
    return None


def _from_wkt(text: str) -> Crs | None:
    """WKT 1 or 2. In both, a CRS's own unit is the last one inside it."""
    text = text.partition("TARGETCRS")[0]  # of a bound CRS, the points are in the source
    height = re.search(r"\bVERT(_?CS|(ICAL)?CRS)\s*\[", text)
    horizontal = text[: height.start()] if height else text
    vertical = _last_unit(text[height.start() :]) if height else None
    if re.search(r"\bPROJ(CS|(ECTED)?CRS)\s*\[", horizontal):
        return _projected(_last_unit(horizontal), vertical)
    if re.search(r"\bGEOCCS\s*\[|\bGEOD(ETIC)?CRS\s*\[(?s:.*)\bCS\s*\[\s*CARTESIAN", horizontal):
        return Crs("geocentric")
    if re.search(r"\bGEO(GCS|(G|GRAPHIC|D|DETIC)CRS)\s*\[", horizontal):
        return Crs("geographic", vertical or 1.0)
    return None


def _last_unit(text: str) -> float | None:
    """In metres. The name comes first, as some writers give a foot the size 1."""
    units = re.findall(r'\b(?:LENGTH)?UNIT\s*\[\s*"([^"]*)"\s*,\s*(\d*\.?\d+(?:E[-+]?\d+)?)', text)
    if not units or re.search("DEG|GRAD|RADIAN", units[-1][0]):
        return None
    name, size = units[-1]
    return FOOT if re.search(r"FOOT|FEET|\bFT", name) else float(size)


def _projected(horizontal: float | None, vertical: float | None) -> Crs:
    ratio = vertical / horizontal if horizontal and vertical else 1.0
    return Crs("projected", 1.0 if abs(ratio - 1) < 1e-4 else ratio)  # the feet differ by 2e-6
