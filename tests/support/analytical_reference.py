"""Independent float64 solutions: the closed form summed over all pairs, and quadrature of the heat kernel.

As in the equations, `k` is the conductivity in W/(m K), and `a` is the diffusivity in mm^2/s.
"""

import numpy as np
from scipy.integrate import quad
from scipy.special import erfc, erfcx


def compute_pair_rise_k(xy, start_s, end_s, absorbed_w, x, y, depth, t, until_s, k=20.0, a=4.3, spot_um=0.0):
    """Return the rise per probe (rows) and constant-power segment (columns), from heat emitted before `until_s`."""
    x, y, depth, t, until_s = (np.asarray(column, float).reshape(-1, 1) for column in (x, y, depth, t, until_s))
    vx, vy = (xy[:, 2:] - xy[:, :2]).T / (end_s - start_s)
    v, age_offset_s = np.hypot(vx, vy), (spot_um / 4000) ** 2 / (2 * a)
    stop_s = np.clip(until_s, start_s, end_s)
    elapsed_s = t - start_s + age_offset_s
    r = np.sqrt((x - xy[:, 0] - vx * elapsed_s) ** 2 + (y - xy[:, 1] - vy * elapsed_s) ** 2 + depth**2 + 1e-14)
    offset_dot_velocity = (x - xy[:, 0] - vx * elapsed_s) * vx + (y - xy[:, 1] - vy * elapsed_s) * vy

    def compute_end_term(emission_s):
        age = np.maximum(t - emission_s + age_offset_s, 1e-18)
        low, high = (r - v * age) / np.sqrt(4 * a * age), (r + v * age) / np.sqrt(4 * a * age)
        return erfc(low) + np.exp(-(low**2)) * erfcx(high)

    steady = absorbed_w / (4e-3 * np.pi * k * r) * np.exp(-np.maximum(offset_dot_velocity + v * r, 0) / (2 * a))
    return np.where(stop_s > start_s, steady * (compute_end_term(start_s) - compute_end_term(stop_s)), 0)


def compute_prescan_rise_k(path, points, indices=slice(None), k=20.0, a=4.3, absorptivity=0.4, spot_um=0.0):
    """Apply the definition: all heat minus that of the point's straightened track, both up to 0.1 mm back along it."""
    rises_k = []
    track = label_tracks(path)
    power_w, medium = absorptivity * path.power_w, (k, a, spot_um)
    for i in np.arange(len(points))[indices]:
        x, y, t = points.x_mm[i], points.y_mm[i], points.t_s[i]
        is_same_laser = path.laser == points.laser[i] if path.laser.any() else np.ones(len(path), bool)
        is_own_track = track == track[np.flatnonzero(is_same_laser & (path.start_s <= t))[-1]]
        is_other_track = ~is_own_track & (path.start_s < t)
        others = [column[is_other_track] for column in (path.xy_mm, path.start_s, path.end_s, power_w)]
        total_k = compute_pair_rise_k(*others, x, y, 0, t, t, *medium).sum()
        if is_own_track.sum() > 1:
            xy_mm = path.xy_mm[is_own_track]
            distances_mm = np.r_[0, np.hypot(*np.diff(xy_mm.reshape(-1, 2), axis=0).T).cumsum()]
            timing = (path.start_s[is_own_track], path.end_s[is_own_track], power_w[is_own_track])
            times_s = np.ravel(timing[:2], "F")
            distance_mm = np.interp(t, times_s, distances_mm)
            until_s = np.interp(distance_mm - 0.1, distances_mm, times_s)
            straightened_xy = np.c_[distances_mm, 0 * distances_mm].reshape(-1, 4)
            total_k += compute_pair_rise_k(xy_mm, *timing, x, y, 0, t, until_s, *medium).sum()
            total_k -= compute_pair_rise_k(straightened_xy, *timing, distance_mm, 0, 0, t, until_s, *medium).sum()
        rises_k.append(total_k)
    return np.array(rises_k)


def label_tracks(path):
    order = np.argsort(path.laser, kind="stable")
    xy = path.xy_mm[order]
    is_joined = np.all(np.abs(xy[1:, :2] - xy[:-1, 2:]) < 1e-6, axis=1) & (np.diff(path.laser[order]) == 0)
    gap_s = path.start_s[order][1:] - path.end_s[order][:-1]
    is_joined &= gap_s < 1e-6
    if not path.length_mm.any():  # Of point exposures, only rows along x are recognized.
        is_joined |= (gap_s < 2e-4) & (np.diff(xy[:, 1]) == 0) & (np.abs(np.diff(xy[:, 0]) - 0.1) < 0.1)
    track = np.empty(len(path), int)
    track[order] = np.r_[0, np.cumsum(~is_joined)]
    return track


def integrate_segment_rise_k(xy, duration_s, start_w, end_w, x, y, depth, t, k=20.0, a=4.3, spot_um=0.0):
    """Integrate the heat kernel along one segment that starts at time 0."""

    def evaluate_integrand(emission_s):
        fraction, age = emission_s / duration_s, t - emission_s + (spot_um / 4000) ** 2 / (2 * a)
        distance2 = (
            (x - xy[0] - fraction * (xy[2] - xy[0])) ** 2 + (y - xy[1] - fraction * (xy[3] - xy[1])) ** 2 + depth**2
        )
        power_w = start_w + fraction * (end_w - start_w)
        return 2e3 * a / k * power_w * (4 * np.pi * a * age) ** -1.5 * np.exp(-distance2 / (4 * a * age))

    last_s = min(t, duration_s)
    breakpoints_s = last_s * np.r_[np.linspace(0, 1, 60)[1:-1], 1 - np.geomspace(1e-7, 1e-2, 20)]
    return quad(evaluate_integrand, 0, last_s, points=breakpoints_s, limit=500, epsabs=1e-5, epsrel=1e-8)[0]
