"""Comparisons with other open-source tools, if installed. docs/reference/performance.md describes their jobs."""

import os
import resource
import subprocess

import numpy as np
import pytest

import meltpool_fast as mp
from measurement import make_timed_path, measure_best_s
from meltpool_fast import patterns


def format_input_group(name, **values):
    return "\n".join([name, "{", *(f"\t{key}\t{value}" for key, value in values.items()), "}\n"])


def test_3dthesis(time_best_s, report, tmp_path):
    """Compute the pool size over a 10 mm square, on a 10 um grid."""
    if not (program := os.environ.get("MELTPOOL_3DTHESIS")):
        pytest.skip("$MELTPOOL_3DTHESIS does not name a built 3DThesis")
    lines = patterns.serpentine(10, 100)
    rows = "".join(f"1\t{x0}\t{y0}\t0\t0\t5e-4\n0\t{x1}\t{y1}\t0\t1\t0.8\n" for x0, y0, x1, y1 in lines)
    files = {name: f"{name}.txt" for name in ("Mode", "Material", "Beam", "Path")}
    options = {name: f"{name}.txt" for name in ("Domain", "Output", "Settings")}
    width_m = 20e-6 * np.sqrt(6)  # 3DThesis defines the width as sqrt(6) sigma.
    inputs = {
        "ParamInput": format_input_group("Simulation", Name="square", **files)
        + format_input_group("Options", **options),
        "Path": "Mode\tX(mm)\tY(mm)\tZ(mm)\tPmod\tTime(s)\n" + rows,
        "Mode": format_input_group("Solidification", Tracking="Surface", Timestep=1e-4),
        "Material": format_input_group("Constants", T_0=293.15, T_L=1563, k=20, c=550, p=8440),
        "Beam": format_input_group("Shape", Width_X=width_m, Width_Y=width_m, Depth_Z=width_m)
        + format_input_group("Intensity", Power=250, Efficiency=0.4),
        "Domain": "".join(
            format_input_group(axis, Min=low, Max=high, Res=1e-5)
            for axis, low, high in [("X", -2e-4, 0.0102), ("Y", -2e-4, 0.0101), ("Z", -2e-4, 0)]
        ),
        "Output": format_input_group("Grid", x=1, y=1, z=1) + format_input_group("Solidification", MP_Stats=1),
        "Settings": format_input_group("Compute", MaxThreads=1),
    }
    for name, text in inputs.items():
        (tmp_path / f"{name}.txt").write_text(text)
    before_s = resource.getrusage(resource.RUSAGE_CHILDREN).ru_utime
    subprocess.run([program, "ParamInput.txt"], cwd=tmp_path, check=True, capture_output=True)
    peer_s = resource.getrusage(resource.RUSAGE_CHILDREN).ru_utime - before_s
    (table,) = tmp_path.rglob("*.csv")
    assert table.stat().st_size > 1e6
    predict_s = time_best_s(
        lambda: mp.predict(make_timed_path(lines), "IN625", spot_um=80, absorptivity=0.4, threads=1)
    )
    report(f"3DThesis {peer_s:.0f} CPU s, predict {predict_s * 1e3:.1f} ms: {peer_s / predict_s:,.0f} x")
    assert peer_s > 1000 * predict_s


def test_eagar_tsai(time_best_s, report):
    """Compute one steady pool on a 10 um grid."""
    peer = pytest.importorskip("eagar_tsai")
    beam = peer.BeamParameters(beam_diameter=80e-6, power=250, velocity=0.8, absorptivity=0.4)
    alloy = peer.MaterialProperties(liquidus_temperature=1563, thermal_conductivity=20, density=8440, specific_heat=550)
    domain = peer.SimulationDomain(x_length_um=1200, y_length_um=200, z_depth_um=200, spatial_resolution_um=10)
    peer_s = measure_best_s(lambda: peer.compute_single_point(beam, alloy, domain), 2)
    predict_s = time_best_s(
        lambda: mp.predict(make_timed_path([0, 0, 4, 0]), "IN625", spot_um=80, absorptivity=0.4), 100
    )
    report(f"eagar-tsai {peer_s:.2f} s, predict {predict_s * 1e3:.2f} ms: {peer_s / predict_s:,.0f} x")
    assert peer_s > 100 * predict_s
