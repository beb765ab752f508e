"""Reads written 3MF and America Makes files with lxml alone, and checks the rules of their specifications."""

import zipfile
from collections import Counter

import numpy as np
from lxml import etree

MODIFIER_TYPES = ["constant", "linear", "nonlinear"]


def read_3mf(file):
    """Return the root elements of the model and of each layer."""
    with zipfile.ZipFile(file) as archive:
        (name,) = [name for name in archive.namelist() if name.endswith(".model")]
        model = etree.fromstring(archive.read(name))
        return model, [
            etree.fromstring(archive.read(layer.get("path")[1:])) for layer in model.iter("{*}toolpathlayer")
        ]


def check_3mf(file):
    """Assert the rules of the toolpath extension on profiles, modifiers, lasers and parts."""
    model, layers = read_3mf(file)
    resource = model.find(".//{*}toolpathresource")
    children = [etree.QName(child).localname for child in resource]
    assert children in (["toolpathprofiles", "toolpathlayers"], ["lasersources", "toolpathprofiles", "toolpathlayers"])
    assert resource.get("uuid")
    profiles = {profile.get("uuid"): profile for profile in model.iter("{*}toolpathprofile")}
    assert max(Counter(profile.get("name") for profile in profiles.values()).values()) == 1
    for profile in profiles.values():
        assert all(float(profile.get(name, 1)) > 0 for name in ("prewaittime", "postwaittime", "spotradius"))
        for modifier in profile:
            minimum, maximum = float(modifier.get("minvalue")), float(modifier.get("maxvalue"))
            assert minimum <= float(profile.get(modifier.get("attribute"))) <= maximum
            assert minimum < maximum
            assert minimum > 0 or modifier.get("attribute") == "laserpower"
    lasers = {source.get("index") for source in model.iter("{*}lasersource")} or {"0"}
    groups = {group.get("id") for group in model.iter("{*}syncgroup")}
    item_attributes = {value for item in model.iter("{*}item") for value in item.values()}
    assert all(len(mesh.findall(".//{*}vertex")) for mesh in model.iter("{*}mesh"))
    for layer in layers:
        assert {part.get("uuid") for part in layer.iterfind("{*}parts/{*}part")} <= item_attributes
        profile_by_id = {entry.get("id"): profiles[entry.get("uuid")] for entry in layer.iter("{*}profile")}
        for segment in layer.iter("{*}segment"):
            assert segment.get("laserindex", min(lasers)) in lasers
            assert segment.get("lasersync") in {None, *groups}
            declared = {item.get("factor"): item.get("type") for item in profile_by_id[segment.get("profileid")]}
            for element in segment:
                detail = 2 if len(element) else 1 if element.get("f1") else 0 if element.get("f") else -1
                assert detail <= (MODIFIER_TYPES.index(declared["f"]) if "f" in declared else -1)
    return model, layers


def list_names(element):
    return [child.tag for child in element]


def check_oasis(text):
    """Assert the rules of the schema of 2020-03-23, and return the root element."""
    layer = etree.fromstring(text)
    assert list_names(layer)[:3] == ["Header", "VelocityProfileList", "SegmentStyleList"]
    assert all(len(child) for child in layer)
    assert np.min([float(layer.findtext(f"Header/{name}", 1)) for name in ("LayerThickness", "AbsoluteHeight")]) > 0
    delays = [f"{name}Delay" for name in ("LaserOn", "LaserOff", "Jump", "Mark", "Polygon")]
    assert all(list_names(profile) == ["ID", "Velocity", "Mode", *delays] for profile in layer.iter("VelocityProfile"))
    for traveler in layer.iter("Traveler"):
        assert list_names(traveler) in (["ID", "Power"], ["ID", "Power", "SpotSize"])
        assert int(traveler.findtext("ID")) >= 1
        assert float(traveler.findtext("SpotSize", 1)) > 0
    styles = {style.findtext("ID"): style for style in layer.iter("SegmentStyle")}
    for path in layer.iter("Path"):
        assert list_names(path)[:5] == ["Type", "Tag", "NumSegments", "SkyWritingMode", "Start"]
        assert int(path.findtext("NumSegments")) == len(path.findall("Segment"))
        assert styles[path.findtext("Segment/SegStyle")].find("Traveler") is not None
        assert len({styles[name.text].findtext("Traveler/ID") for name in path.iter("SegStyle")} - {None}) == 1
    return layer
