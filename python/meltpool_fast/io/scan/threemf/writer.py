"""Writes a 3MF toolpath package."""

import posixpath
from math import isnan
from pathlib import Path
from uuid import uuid4
from zipfile import ZipFile

import numpy as np
from lxml import etree

from meltpool_fast.exceptions import InputError
from meltpool_fast.io.scan.archives import create_zip, list_members, write_members
from meltpool_fast.io.scan.columns import find_unique_labels
from meltpool_fast.io.scan.export import ExportContext, ExportLayer, convert_spots_to_moves, fill_speeds
from meltpool_fast.io.scan.raw_layer import RawLayer
from meltpool_fast.io.scan.threemf import package, scanlab
from meltpool_fast.io.scan.threemf.model import DEFAULT_MM_PER_UNIT, LayerEntry, ModelContent, format_model
from meltpool_fast.io.scan.threemf.package import DEFAULT_MODEL_PART, NAMESPACE, Toolpath, normalize_part_name
from meltpool_fast.io.scan.threemf.profiles import ProfileTable
from meltpool_fast.io.scan.threemf.reader import parse_layer_part
from meltpool_fast.io.scan.threemf.segments import format_segments
from meltpool_fast.io.scan.xml_document import XML_DECLARATION, XmlDocument

_PACKAGE_SCHEMAS = "http://schemas.openxmlformats.org/package/2006"
_CONTENT_TYPES = f"""{XML_DECLARATION}<Types xmlns="{_PACKAGE_SCHEMAS}/content-types">
<Default Extension="rels" ContentType="application/vnd.openxmlformats-package.relationships+xml"/>
<Default Extension="model" ContentType="application/vnd.ms-package.3dmanufacturing-3dmodel+xml"/>
<Default Extension="xml" ContentType="application/xml"/>
</Types>
"""
_MAX_COORDINATE = 2**31 - 1


def write_3mf(context: ExportContext, file: Path) -> None:
    source: Toolpath | None = context.source_header
    formatter = _LayerFormatter(context, source)
    model_part, content = source.model.member_name if source else DEFAULT_MODEL_PART, formatter.content
    with create_zip(file) as archive:
        write_members(archive, map(formatter.format_layer, context))
        paths, links = [layer.path for layer in content.layers], []
        archive.writestr(model_part, format_model(source, content, context.part_names))
        if source:
            links = _copy_package(archive, source, paths)
        else:
            archive.writestr("[Content_Types].xml", _CONTENT_TYPES)
            model_link = {"Type": package.MODEL_RELATIONSHIP, "Target": f"/{model_part}", "Id": "rel0"}
            archive.writestr("_rels/.rels", _format_relationships([model_link]))
        link_type = package.LAYER_RELATIONSHIPS[formatter.namespace]
        links[:0] = [{"Type": link_type, "Target": path, "Id": f"toolpathlayer{i}"} for i, path in enumerate(paths)]
        archive.writestr(_get_relationships_part(model_part), _format_relationships(links))
    _warn_about_profiles(context, content.profiles)


class _LayerFormatter:
    def __init__(self, context: ExportContext, source: Toolpath | None) -> None:
        self._context, self._source = context, source
        self._mm_per_unit = source.mm_per_unit if source else DEFAULT_MM_PER_UNIT
        self.namespace = source.namespace if source else NAMESPACE
        self.content = ModelContent(ProfileTable(source), {}, {})
        if source:
            # A layer refers to a part by the UUID of its build item, which comes after that of its object.
            self.content.part_uuids = {part: uuid for uuid, part in source.part_by_uuid.items()}
            self.content.sync_groups = {mask: group_id for group_id, mask in source.sync_groups.items() if mask}
            self.content.bottom = None if isnan(source.bottom_mm) else max(self._to_units(source.bottom_mm), 0)

    def format_layer(self, layer: ExportLayer) -> tuple[str, bytes]:
        """Return the name and the text of a layer's part."""
        content, path = self.content, self._add_layer_entry(layer)
        segments, part_uuids, profile_uuids = b"", list[str](), list[str]()
        if (raw := layer.raw) is not None:
            if abs(raw.xy_mm).max() / self._mm_per_unit > _MAX_COORDINATE:
                raise InputError(f"{self._context.label}: layer {layer.number} is too far from the origin for 3MF")
            parts, part_index = np.unique(raw.get_array("part"), return_inverse=True)
            part_uuids = [content.part_uuids.setdefault(part, str(uuid4())) for part in parts.tolist()]
            content.lasers.update(find_unique_labels(raw.laser))
            self._extend_bounds(layer, raw, parts, part_index)
            raw = fill_speeds(convert_spots_to_moves(self._context, raw.with_fields(part=part_index)))
            segments, profile_uuids = format_segments(
                self._context, raw, layer.is_round_trip, self._mm_per_unit, content
            )
        head = self._format_head(layer.source_number, {"part": part_uuids, "profile": profile_uuids})
        return path[1:], b"".join((XML_DECLARATION.encode(), head, b"<segments>\n", segments, b"</segments></layer>\n"))

    def _to_units(self, length_mm: float) -> int:
        return round(length_mm / self._mm_per_unit)

    def _add_layer_entry(self, layer: ExportLayer) -> str:
        layers, top = self.content.layers, self._to_units(layer.z_mm)
        min_top = layers[-1].top if layers else 0
        if layer.raw is not None and not min_top <= top <= _MAX_COORDINATE:
            cause = f"layer {layer.number} is at {layer.z_mm:g} mm, but 3MF needs heights that do not decrease"
            limit_mm = _MAX_COORDINATE * self._mm_per_unit
            raise InputError(f"{self._context.label}: {cause}, from 0 to {limit_mm:.0f} mm: write .ovf or .cli")
        if not layers and layer.layer_um and not self._source:
            self.content.bottom = max(self._to_units(layer.z_mm - layer.layer_um * 1e-3), 0)
        # An empty layer may stand for one that was merged into another, so its own height can be out of order.
        top = top if layer.raw is not None else max(top, min_top)
        layers.append(LayerEntry(f"/Toolpath/Layers/layer{len(layers):06}.xml", top, layer.layer_um, layer.wait_s))
        return layers[-1].path

    def _extend_bounds(self, layer: ExportLayer, raw: RawLayer, parts: np.ndarray, part_index: np.ndarray) -> None:
        order = part_index.argsort(kind="stable")
        xy_mm, first = raw.xy_mm[order], part_index[order].searchsorted(np.arange(len(parts)))
        extremes_mm = np.hstack([np.minimum.reduceat(xy_mm, first), np.maximum.reduceat(xy_mm, first)])
        points_mm = np.empty((len(parts), 4, 3))
        points_mm[:, :, :2] = extremes_mm.reshape(-1, 4, 2)
        points_mm[:, :2, 2], points_mm[:, 2:, 2] = layer.z_mm - layer.layer_um * 1e-3, layer.z_mm
        bounds_mm = self.content.bounds_mm
        for part, lower, upper in zip(parts.tolist(), points_mm.min(axis=1), points_mm.max(axis=1), strict=True):
            old_lower, old_upper = bounds_mm.get(part, (lower, upper))
            bounds_mm[part] = np.minimum(old_lower, lower), np.maximum(old_upper, upper)

    def _format_head(self, source_number: int | None, uuids_by_name: dict[str, list[str]]) -> bytes:
        """Format a layer part up to its segments, with the source layer's attributes and private data."""
        namespace, source_root = f"{{{self.namespace}}}", etree.Element("layer")
        if self._source and source_number is not None:
            source_root = parse_layer_part(self._source.layers[source_number].member).root
        prefixes = {prefix: uri for prefix, uri in source_root.nsmap.items() if uri != self.namespace}
        root = etree.Element(f"{namespace}layer", source_root.attrib, nsmap=prefixes | {None: self.namespace})
        for name, uuids in uuids_by_name.items():
            table = etree.SubElement(root, f"{namespace}{name}s")
            for index, uuid in enumerate(uuids, 1):
                etree.SubElement(table, namespace + name, id=str(index), uuid=uuid)
        root.extend(source_root.findall("{*}data"))
        return etree.tostring(root, encoding="utf-8").removesuffix(b"</layer>")


def _warn_about_profiles(context: ExportContext, table: ProfileTable) -> None:
    attribute_sets = (profile.attributes for profile in table.added)
    if any(names.get(scanlab.MODE, "0") != "0" and scanlab.TIME_LAG not in names for names in attribute_sets):
        context.add_warning("The profiles have skywriting without the scanner's time lag, which a machine may require.")
    for profile in table.source.profiles if table.source else ():
        for modifier in profile.modifiers:
            if modifier.attribute not in package.PROFILE_DEFAULTS:
                context.add_warning(f"The modifier of {modifier.attribute[:40]!r} is left out.")


def _format_relationships(links: list[dict[str, str]]) -> bytes:
    namespace = f"{_PACKAGE_SCHEMAS}/relationships"
    root = etree.Element(f"{{{namespace}}}Relationships", nsmap={None: namespace})
    for link in links:
        etree.SubElement(root, f"{{{namespace}}}Relationship", link)
    return etree.tostring(root, encoding="UTF-8", xml_declaration=True, pretty_print=True)


def _get_relationships_part(name: str) -> str:
    return posixpath.join(posixpath.dirname(name), "_rels", f"{posixpath.basename(name)}.rels")


def _copy_package(archive: ZipFile, source: Toolpath, layer_paths: list[str]) -> list[dict[str, str]]:
    """Copy the source's parts other than its model and its layers, and return the model's relationships to them."""
    model_part = source.model.member_name
    replaced = set(map(normalize_part_name, (*(layer.member.member_name for layer in source.layers), *layer_paths)))
    links, bases = list[dict[str, str]](), ("", posixpath.dirname(model_part))
    for name, member in list_members(source.source).items():
        if normalize_part_name(name) == normalize_part_name(_get_relationships_part(model_part)):
            for link in XmlDocument(member).root.iter("{*}Relationship"):
                if replaced.isdisjoint(normalize_part_name(link.get("Target", ""), base) for base in bases):
                    links.append(dict(link.items()))
        elif member.member_name != model_part and normalize_part_name(name) not in replaced:
            with archive.open(name, "w", force_zip64=member.size > 1 << 30) as stream:
                stream.writelines(member.iterate_chunks())
    return links
