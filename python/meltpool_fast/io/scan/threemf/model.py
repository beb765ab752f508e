"""Formats the model part of a 3MF toolpath package, as an edited copy of the source's or of an empty one."""

import re
from collections import Counter
from dataclasses import dataclass, field
from itertools import product
from math import isnan
from typing import NamedTuple
from uuid import uuid4

import numpy as np
from lxml import etree

from meltpool_fast.io.scan.barriers import list_barrier_lasers
from meltpool_fast.io.scan.threemf import package, scanlab
from meltpool_fast.io.scan.threemf.package import NAMESPACE, PRODUCTION_NAMESPACE, Toolpath
from meltpool_fast.io.scan.threemf.profiles import POSITIVE_ATTRIBUTES, ProfileTable, format_number
from meltpool_fast.io.scan.xml_document import (
    XML_DECLARATION,
    Element,
    XmlDocument,
    get_namespace,
    replace_control_characters,
)

DEFAULT_MM_PER_UNIT = 1e-6  # 32-bit coordinates then reach 2 m.
_CORE_NAMESPACE = "http://schemas.microsoft.com/3dmanufacturing/core/2015/02"
_EMPTY_MODEL = f"""<model unit="millimeter" xml:lang="en-US" requiredextensions="p tp" xmlns="{_CORE_NAMESPACE}"
 xmlns:p="{PRODUCTION_NAMESPACE}" xmlns:tp="{NAMESPACE}"><resources>
<tp:toolpathresource id="1" unitfactor="{DEFAULT_MM_PER_UNIT:f}" toolpathtype="planar"/>
</resources><build tp:toolpathid="1"/></model>"""
_UUID = f"{{{PRODUCTION_NAMESPACE}}}UUID"
_RESOURCE_CHILDREN = ("lasersources", "toolpathprofiles", "toolpathlayers")  # In the schema's order.
# A mesh may be too large for a tree, so the tree has this element in its place.
_MESH_PLACEHOLDER = b"<mesh/>"
# The faces of a box, counterclockwise from outside. Vertex 4 i + 2 j + k is at bound i of x, j of y and k of z.
_BOX_FACES = ((0, 1, 3, 2), (4, 6, 7, 5), (0, 4, 5, 1), (2, 3, 7, 6), (0, 2, 6, 4), (1, 5, 7, 3))
_MIN_BOX_MM = 0.01


class LayerEntry(NamedTuple):
    path: str
    top: int  # In the toolpath's units.
    layer_um: float
    wait_s: float


@dataclass
class ModelContent:
    """What the layer parts that have been written require of the model part."""

    profiles: ProfileTable
    part_uuids: dict[int, str]
    sync_groups: dict[int, int]  # The ID of each barrier's group of lasers, by its bit mask.
    bottom: int | None = None
    layers: list[LayerEntry] = field(default_factory=list)
    lasers: set[int] = field(default_factory=set)
    bounds_mm: dict[int, tuple[np.ndarray, np.ndarray]] = field(default_factory=dict)  # Each part's extreme corners.


def format_model(source: Toolpath | None, content: ModelContent, part_names: dict[int, str]) -> bytes:
    root, meshes = _read_model(source) if source else (etree.fromstring(_EMPTY_MODEL), {})
    prefixes = {prefix for element in root.iter() for prefix in element.nsmap if prefix}
    namespace = f"{{{source.namespace if source else NAMESPACE}}}"
    resource_id = source.resource_id if source else "1"
    resource = next(item for item in root.iter(f"{namespace}toolpathresource") if item.get("id", "") == resource_id)
    resource.set("uuid", resource.get("uuid") or str(uuid4()))
    lasers, profiles, layers = (_find_or_add_child(resource, namespace + name) for name in _RESOURCE_CHILDREN)
    _update_profiles(profiles, namespace, content.profiles)
    _update_lasers(lasers, namespace, content)
    _replace_layers(layers, namespace, content)
    for child in (layers, profiles, lasers):
        resource.insert(0, child)
    if not len(lasers):
        resource.remove(lasers)
    _add_build_items(root, resource, content, part_names)
    mesh_texts = _format_meshes(root, meshes, content)
    namespaces = {"p": PRODUCTION_NAMESPACE, "meltpool": package.PRIVATE_NAMESPACE, **scanlab.NAMESPACES}
    etree.cleanup_namespaces(root, top_nsmap=namespaces, keep_ns_prefixes=list(prefixes))
    first, *others = etree.tostring(root, encoding="utf-8").split(_MESH_PLACEHOLDER)
    return b"".join([XML_DECLARATION.encode(), first, *(*pair for pair in zip(mesh_texts, others, strict=True)), b"\n"])


def _read_model(source: Toolpath) -> tuple[Element, dict[Element, bytes]]:
    """Return the tree with placeholders, and the text of the mesh that each replaces."""
    document = XmlDocument(source.model, package.MODEL_SCHEMA)
    table, text = document.tables["mesh"], document.text
    starts, stops = table.start.tolist(), table.stop.tolist()
    pieces = [text[start:stop] for start, stop in zip([0, *stops], [*starts, len(text)], strict=True)]
    meshes = [text[start:stop] for start, stop in zip(starts, stops, strict=True)]
    root = document.parse_tree(_MESH_PLACEHOLDER.join(pieces))
    return root, dict(zip(_find_meshes(root), meshes, strict=True))


def _find_or_add_child(parent: Element, tag: str) -> Element:
    return _add_child(parent, tag, {}) if (child := parent.find(tag)) is None else child


def _add_child(parent: Element, tag: str, attributes: dict[str, str]) -> Element:
    child = etree.SubElement(parent, tag, attributes)
    child.tail = "\n"
    return child


def _update_profiles(profiles: Element, namespace: str, table: ProfileTable) -> None:
    # The written layers have no factors for the source's modifiers, so their bounds and types would be false.
    etree.strip_elements(profiles, f"{namespace}modifier")
    for attributes, modifiers in table.added:
        profile = _add_child(profiles, f"{namespace}toolpathprofile", attributes)
        for modifier in modifiers:
            etree.SubElement(profile, f"{namespace}modifier", modifier)
    names, counts = set[str](), Counter[str]()
    for profile in profiles.iter(f"{namespace}toolpathprofile"):
        name = base_name = profile.get("name") or "profile"
        while name in names:
            counts[base_name] += 1
            name = f"{base_name} {counts[base_name] + 1}"
        names.add(name)
        profile.set("name", name)
        if text := profile.get("laserindex", "").strip():
            profile.set("laserindex", format_number(float(text)))
        for attribute in POSITIVE_ATTRIBUTES:
            if attribute in profile.attrib and not float(profile.get(attribute, "").strip() or 0):
                del profile.attrib[attribute]


def _update_lasers(sources: Element, namespace: str, content: ModelContent) -> None:
    """A toolpath that uses only laser 0 and no barrier needs no list of lasers."""
    if not len(sources) and content.lasers <= {0} and not content.sync_groups:
        return
    lasers = content.lasers.union(*map(list_barrier_lasers, content.sync_groups))
    declared = {element.get("index") for element in sources.iter(f"{namespace}lasersource")}
    groups = {int(float(element.get("id", ""))): element for element in sources.iter(f"{namespace}syncgroup")}
    for laser in sorted(lasers):
        if str(laser) not in declared:
            _add_child(sources, f"{namespace}lasersource", {"index": str(laser), "name": f"Laser {laser}"})
    sources.extend(groups.values())
    for mask, group_id in content.sync_groups.items():
        if group_id not in groups:
            members = " ".join(map(str, list_barrier_lasers(mask)))
            _add_child(sources, f"{namespace}syncgroup", {"id": str(group_id), "lasers": members})


def _replace_layers(layers: Element, namespace: str, content: ModelContent) -> None:
    layers.clear(keep_tail=True)
    if content.bottom is not None:
        layers.set("zbottom", str(min(content.bottom, content.layers[0].top)))
    for path, top, layer_um, wait_s in content.layers:
        attributes = {"ztop": str(top), "path": path}
        if layer_um:
            attributes[package.THICKNESS_ATTRIBUTE] = format_number(layer_um)
        if not isnan(wait_s):
            attributes[package.WAIT_ATTRIBUTE] = format_number(wait_s)
        _add_child(layers, f"{namespace}toolpathlayer", attributes)


def _add_build_items(root: Element, resource: Element, content: ModelContent, part_names: dict[int, str]) -> None:
    """Add an object with a mesh placeholder, and a build item, for each part that has none."""
    core, resources = get_namespace(root), next(resource.iterancestors())
    build = _find_or_add_child(root, f"{core}build")
    build.set(_UUID, build.get(_UUID) or str(uuid4()))
    known_uuids = {element.get(_UUID, "").lower() for element in root.iter(f"{core}object", f"{core}item")}
    new_parts = [part for part in sorted(content.bounds_mm) if content.part_uuids[part] not in known_uuids]
    ids = [int(text) for child in resources if re.fullmatch("[0-9]{1,9}", text := child.get("id", ""))]
    for object_id, part in enumerate(new_parts, max(ids, default=0) + 1):
        attributes = {"id": str(object_id), "type": "model", "partnumber": str(part), _UUID: str(uuid4())}
        if part in part_names:
            attributes["name"] = replace_control_characters(part_names[part])
        etree.SubElement(_add_child(resources, f"{core}object", attributes), f"{core}mesh")
        _add_child(build, f"{core}item", {"objectid": str(object_id), _UUID: content.part_uuids[part]})


def _format_meshes(root: Element, source_meshes: dict[Element, bytes], content: ModelContent) -> list[bytes]:
    """Return the text of each mesh placeholder.

    The core schema forbids an empty mesh, so a part without one gets the bounding box of its vectors.
    """
    bounds_by_uuid = {content.part_uuids[part]: bounds for part, bounds in content.bounds_mm.items()}
    items = root.iterfind("{*}build/{*}item")
    bounds_by_id = {item.get("objectid"): bounds_by_uuid.get(item.get(_UUID, "").lower()) for item in items}
    corners_mm, texts = np.concatenate([*content.bounds_mm.values()]), []
    for mesh in _find_meshes(root):
        if not re.search(rb"[<:]vertex\s", text := source_meshes.get(mesh, b"")):
            bounds_mm = bounds_by_id.get(next(mesh.iterancestors()).get("id"))
            text = _format_box(np.array(bounds_mm) if bounds_mm else corners_mm, package.get_mm_per_unit(root))
        texts.append(text)
    return texts


def _find_meshes(root: Element) -> list[Element]:
    return [mesh for mesh in root.iter("{*}mesh") if not mesh.prefix]


def _format_box(points_mm: np.ndarray, mm_per_unit: float) -> bytes:
    """Format the bounding box of `points_mm` as a mesh."""
    lower = points_mm.min(axis=0)
    upper = np.maximum(points_mm.max(axis=0), lower + _MIN_BOX_MM)
    corners = product(*zip(lower / mm_per_unit, upper / mm_per_unit, strict=True))
    vertices = "".join('<vertex x="{}" y="{}" z="{}"/>'.format(*map(format_number, corner)) for corner in corners)
    triangles = "".join(
        f'<triangle v1="{a}" v2="{b}" v3="{c}"/><triangle v1="{a}" v2="{c}" v3="{d}"/>' for a, b, c, d in _BOX_FACES
    )
    return f"<mesh><vertices>{vertices}</vertices><triangles>{triangles}</triangles></mesh>".encode()
