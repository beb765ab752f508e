"""Small scan files, built byte by byte from the format specifications, without the package's writers."""

import io
import struct
import zipfile
from itertools import pairwise

import numpy as np

SQUARE = [(0, 0), (4, 0), (4, 4), (0, 4), (0, 0)]
HATCHES = [(1, 1, 3, 1), (3, 2, 1, 2)]
SQUARE_EDGES = [(*a, *b) for a, b in pairwise(SQUARE)]

CLI = """$$HEADERSTART
$$ASCII
$$UNITS/0.5
$$LABEL/7,bracket
$$DATE/010125
$$LAYERS/3
$$HEADEREND
$$GEOMETRYSTART
$$LAYER/0
$$LAYER/0.08
$$POWER/200
$$SPEED/1000
$$FOCUS/-1.5
$$POLYLINE/7,1,5,0,0,8,0,8,8,0,8,0,0
$$POWERS/1,150
$$HATCHES/7,2,2,2,6,2,6,4,2,4
$$LAYER/0.16
$$SPEED/500
$$HATCHES/7,1,2,2,6,2
$$GEOMETRYEND
"""

ORNL = """Mode\tX(mm)\tY(mm)\tZ(mm)\tPower(W)\ttParam
1\t1.0\t1.0\t0.04\t0\t0
0\t3.0\t1.0\t0.04\t200\t0.8
0\t3.0\t2.0\t0.04\t0\t2.0
0\t1.0\t2.0\t0.04\t150\t0.5
1\t5.0\t5.0\t0.04\t100\t0.001
1\t1.0\t1.0\t0.08\t0\t10
0\t3.0\t1.0\t0.08\t200\t0.8
"""

ADAMANTINE = """Number of path segments
2
Mode x y z pmod param
1 0.001 0.0 0.0 0 0.25
0 0.003 0.0 0.0 0.5 0.8
"""

EVENTS = """0.0, 0.000, 0.0, 0.0, 1
0.5, 0.002, 0.0, 0.0, 0
0.6, 0.002, 0.001, 0.0, 0.5
0.8, 0.000, 0.001, 0.0, 0
"""

LSR = """# power direction start end radius speed time
200 0 0 -1 1 1 0.04 3 1 0.04 0.05 1000 0
150 0 0 -1 3 2 0.04 1 2 0.04 0.05 500 0.003
200 0 0 -1 1 1 0.08 3 1 0.08 0.05 1000 10.007
"""

XYPT = "".join(f"{0.008 * i:.4f},1.5,{195 if 2 <= i < 42 else 0},{2 * (i % 5 == 0)}\n" for i in range(45))

TABLE = """x0_mm,y0_mm,x1_mm,y1_mm,z_mm,power_w,speed_mm_s,kind,part
1.5,1,3,1,0.04,200,1000,hatch,left
3,2,1,2,0.04,150.5,500,contour,right
1,1,3,1,0.08,200,1000,support,left
"""

SETTINGS = """power_w = 200
speed_mm_s = 1000

[contour]
power_w = 90.5
speed_mm_s = 400

[jumps]
delay_s = 0.001
"""


def flatten_rows(rows):
    return np.ravel(rows).tolist()


def make_zip(members):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return buffer.getvalue()


def make_ascii_cli(geometry, header="$$UNITS/1\n"):
    return f"$$HEADERSTART\n$$ASCII\n{header}$$HEADEREND\n$$GEOMETRYSTART\n{geometry}\n$$GEOMETRYEND\n"


def make_binary_cli(*records, header="$$UNITS/1\n"):
    return f"$$HEADERSTART\n$$BINARY\n{header}$$HEADEREND".encode() + b"".join(records)


def encode_cli_layer(z):
    return struct.pack("<Hf", 127, z)


def encode_cli_hatches(rows, part=1):
    return struct.pack("<Hii", 132, part, len(rows)) + np.asarray(rows, "<f4").tobytes()


def encode_cli_polyline(points, direction=1, part=1):
    return struct.pack("<Hiii", 130, part, direction, len(points)) + np.asarray(points, "<f4").tobytes()


BINARY_CLI = make_binary_cli(
    encode_cli_layer(0.04), encode_cli_polyline(SQUARE), encode_cli_hatches(HATCHES), header="$$UNITS/1\n$$LAYERS/1\n"
)

ILT_SETTINGS = (
    "; Build Parameter File\r\n\r\n[modelsection_002_s1_vk.cli]\r\nLaserSpeed = 400 mm/s\r\nLaserPower = 90 watt\r\n"
    "FocusShift = 0.1 mm\r\nPointDistance = 200 \xb5m\r\n\r\n[modelsection_002_s1_vs.cli]\r\nLaserSpeed = 1000 mm/s\r\n"
    "LaserPower = 200 watt\r\nFocusShift = 0 mm\r\n"
)
ILT_MEMBERS = {
    "modelsection_002_s1_vs.cli": make_binary_cli(
        encode_cli_layer(0.04), encode_cli_hatches(HATCHES), encode_cli_layer(0.08), encode_cli_hatches(HATCHES)
    ),
    "modelsection_002_s1_vk.cli": make_binary_cli(encode_cli_layer(0.08), encode_cli_hatches(SQUARE_EDGES)),
    "modelsection_param.txt": ILT_SETTINGS.encode("latin-1"),
}


def encode_varint(value):
    value %= 1 << 64
    return bytes([value]) if value < 128 else bytes([value % 128 + 128]) + encode_varint(value // 128)


def encode_message(*fields):
    """Encode (number, value) pairs. A list is packed floats, and a NumPy float is a double."""
    data = b""
    for number, value in fields:
        if isinstance(value, list):
            value = np.asarray(value, "<f4").tobytes()
        if isinstance(value, bytes):
            data += encode_varint(number * 8 + 2) + encode_varint(len(value)) + value
        elif isinstance(value, np.float64):
            data += encode_varint(number * 8 + 1) + struct.pack("<d", value)
        elif isinstance(value, float):
            data += encode_varint(number * 8 + 5) + struct.pack("<f", value)
        else:
            data += encode_varint(number * 8) + encode_varint(value)
    return data


def make_ovf(planes, sets, job=b""):
    """`planes` has pairs of a shell and a list of blocks, and `sets` the parameter sets by key."""
    output, pointers = bytearray(b"LVF!" + bytes(8)), []

    def append_message(message):
        position = len(output)
        output.extend(encode_varint(len(message)) + message)
        return position

    for shell, blocks in planes:
        pointers.append(len(output))
        output.extend(bytes(8))
        positions = b"".join([encode_varint(append_message(block)) for block in blocks])
        struct.pack_into(
            "<q", output, pointers[-1], append_message(encode_message((1, append_message(shell)), (2, positions)))
        )
    job_position = append_message(
        job + encode_message(*((3, encode_message((1, key), (2, data))) for key, data in sets.items()))
    )
    struct.pack_into(
        "<q", output, 4, append_message(encode_message((1, job_position), (2, b"".join(map(encode_varint, pointers)))))
    )
    return bytes(output)


OVF_SETS = {
    40: encode_message(
        (1, 200.0), (2, 1000.0), (3, -1.5), (5, 2000.0), (11, 300.0), (12, 77.0), (13, 77.0), (14, 100.0), (26, b"core")
    ),
    -3: encode_message((1, 90.0), (2, 400.0), (5, 2000.0), (11, 300.0), (251, b"private")),
}
OVF_BLOCKS = [
    encode_message(
        (1, encode_message((1, flatten_rows(SQUARE)))),
        (50, -3),
        (100, encode_message((3, 5))),
        (101, encode_message((1, 1), (2, 2))),
    ),
    encode_message(
        (2, encode_message((1, flatten_rows(HATCHES)))), (50, 40), (100, encode_message((3, 5), (4, 12345))), (101, b"")
    ),
]
OVF = make_ovf(
    [(b"", []), (encode_message((4, 0.04), (11, b"my machine")), OVF_BLOCKS)],
    OVF_SETS,
    encode_message(
        (2, encode_message((3, b"my job"))), (4, encode_message((1, 5), (2, encode_message((1, b"bracket")))))
    ),
)


def make_oasis_path(kind, tag, start, *segments):
    rows = "".join(
        f"<Segment><SegStyle>{style}</SegStyle><End><X>{x}</X><Y>{y}</Y></End></Segment>\n" for style, x, y in segments
    )
    return (
        f"<Path><Type>{kind}</Type><Tag>{tag}</Tag>\n<Start><X>{start[0]}</X><Y>{start[1]}</Y></Start>\n{rows}</Path>\n"
    )


def make_oasis_layer(*trajectories, height="<AbsoluteHeight>0.08</AbsoluteHeight>"):
    """Each trajectory is a mode and then its paths."""
    body = "".join(
        f"<Trajectory><TrajectoryID>1</TrajectoryID><PathProcessingMode>{mode}</PathProcessingMode>\n{''.join(paths)}</Trajectory>\n"
        for mode, *paths in trajectories
    )
    return f"""<?xml version="1.0"?>
<Layer><Header><LayerThickness>0.04</LayerThickness>{height}<DosingFactor>1.75</DosingFactor></Header>
<VelocityProfileList>
<VelocityProfile><ID>mark</ID><Velocity>1000</Velocity><LaserOnDelay>77</LaserOnDelay><LaserOffDelay>77</LaserOffDelay><MarkDelay>100</MarkDelay></VelocityProfile>
<VelocityProfile><ID>fly</ID><Velocity>2000</Velocity><JumpDelay>300</JumpDelay></VelocityProfile>
</VelocityProfileList>
<SegmentStyleList>
<SegmentStyle><ID>jump</ID><VelocityProfileID>fly</VelocityProfileID></SegmentStyle>
<SegmentStyle><ID>a</ID><VelocityProfileID>mark</VelocityProfileID>
<Traveler><ID>a</ID><Power>200</Power><SpotSize>70</SpotSize><Wobble><On>0</On><Freq>3000</Freq></Wobble></Traveler></SegmentStyle>
<SegmentStyle><ID>b</ID><VelocityProfileID>mark</VelocityProfileID>
<Travelers><Traveler><ID>b</ID><Power>150</Power></Traveler></Travelers></SegmentStyle>
<SegmentStyle><ID>both</ID><VelocityProfileID>mark</VelocityProfileID><LaserMode>FollowMe</LaserMode>
<Traveler><ID>b</ID><Power>220</Power></Traveler><Traveler><ID>a</ID><SyncDelay>70</SyncDelay><Power>130</Power></Traveler>
</SegmentStyle>
</SegmentStyleList>
<TrajectoryList>{body}</TrajectoryList></Layer>
"""


OASIS = make_oasis_layer(
    ("sequential", make_oasis_path("hatch", "cube", (1, 1), ("a", 3, 1), ("jump", 3, 2), ("a", 1, 2)))
)

TOOLPATH_NAMESPACE = "http://schemas.3mf.io/3dmanufacturing/toolpath/2026/03"
THREEMF_SEGMENTS = """<segment type="loop" profileid="1" partid="9" tag="4">
<point x="0" y="0"/><point x="4000" y="0"/><point x="4000" y="4000"/><point x="0" y="4000"/>
</segment>
<segment type="hatch" profileid="2" partid="9">
<hatch x1="1000" y1="1000" x2="3000" y2="1000" f1="0" f2="1" tag="13"><sub t="0.25" f="0.5"/></hatch>
<hatch x1="3000" y1="2000" x2="1000" y2="2000"/>
</segment>"""


def make_3mf_members(segments=THREEMF_SEGMENTS, namespace=TOOLPATH_NAMESPACE, unit="millimeter"):
    model = f"""<model unit="{unit}" xmlns="http://schemas.microsoft.com/3dmanufacturing/core/2015/02"
xmlns:q="{namespace}" xmlns:p="http://schemas.microsoft.com/3dmanufacturing/production/2015/06" xmlns:my="urn:my">
<resources><q:toolpathresource id="1" unitfactor="0.001">
<q:lasersources default="1"><q:lasersource index="1" name="A"/><q:lasersource index="2" name="B"/>
<q:syncgroup id="1" lasers="1 2"/></q:lasersources>
<q:toolpathprofiles>
<q:toolpathprofile uuid="u1" name="outer" laserpower="90" laserspeed="400" jumpspeed="2000" postwaittime="100"
 my:gain="7"/>
<q:toolpathprofile uuid="u2" name="core" laserpower="200" laserspeed="1000" jumpspeed="2000" laserfocus="-1.5"
 spotradius="0.04" prewaittime="300" my:gain="8">
<q:modifier attribute="laserpower" type="nonlinear" minvalue="100" maxvalue="300" factor="f"/></q:toolpathprofile>
</q:toolpathprofiles>
<q:toolpathlayers><q:toolpathlayer ztop="0" path="Toolpath/0.xml"/><q:toolpathlayer ztop="40" path="/Toolpath/1.xml"/>
</q:toolpathlayers></q:toolpathresource>
<object id="2" name="bracket"><mesh><vertices><vertex x="1" y="2" z="3"/></vertices></mesh></object></resources>
<build><item objectid="2" p:UUID="item"/></build></model>"""
    layer = f"""<layer xmlns="{namespace}" xmlns:my="urn:my"><parts><part id="9" uuid="item"/></parts>
<profiles><profile id="1" uuid="u1"/><profile id="2" uuid="u2"/></profiles>
<data><my:point recoat="1234"/></data>
<segments>{{}}</segments></layer>"""
    link = '<Relationship Type="http://schemas.microsoft.com/3dmanufacturing/2013/01/3dmodel" Target="/3D/m.model"/>'
    return {
        "_rels/.rels": f"<Relationships>{link}</Relationships>",
        "3D/m.model": model,
        "Toolpath/0.xml": layer.format(""),
        "Toolpath/1.xml": layer.format(segments),
        "my/notes.json": "{}",
    }


GCODE = """G21 G90 (mm)
G0 X1 Y1 Z0.04
M3 S200
G1 X3 F48000
G3 X3 Y2 I0 J0.5 S150
M5
G4 P0.5
G0 X1 Y1 Z0.08
M3
G1 X3 ; the second layer
M30
"""
TEXTS = {
    "a.gcode": GCODE,
    "a.cli": CLI,
    "ornl.txt": ORNL,
    "adamantine.txt": ADAMANTINE,
    "events.inp": EVENTS,
    "a.lsr": LSR,
    "xypt.csv": XYPT,
    "table.csv": TABLE,
    "a.xml": OASIS,
}
ZIPS = {"a.ilt": ILT_MEMBERS, "a.scn": {"scan_1.xml": OASIS}, "a.3mf": make_3mf_members()}
FILES = {
    **{name: text.encode() for name, text in TEXTS.items()},
    **{name: make_zip(members) for name, members in ZIPS.items()},
    "binary.cli": BINARY_CLI,
    "a.ovf": OVF,
}
# The arguments of `read` for samples that do not specify their own settings.
REQUIRED_OPTIONS = {
    "adamantine.txt": {"power_w": 100},
    "events.inp": {"power_w": 100},
    "binary.cli": {"power_w": 1, "speed_mm_s": 1},
}

COLUMNS = ("xy_mm", "z_mm", "power_w", "end_power_w", "speed_mm_s", "spot_um", "start_s", "laser", "part", "kind")


def assert_paths_close(actual, expected, columns=COLUMNS, atol=1e-9, rtol=1e-9):
    """Compare two builds, or two lists of paths."""
    assert len(actual) == len(expected)
    for actual_path, expected_path in zip(actual, expected, strict=True):
        for name in columns:
            np.testing.assert_allclose(
                getattr(actual_path, name), getattr(expected_path, name), rtol=rtol, atol=atol, err_msg=name
            )
