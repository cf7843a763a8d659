"""From the crossings of sensors to measured hits, with noise and with the pixels' cells.

The constants are fitted to TrackML's own events.
"""

import numpy as np
import pandas as pd

from heptrkx.data.hits.raw_event import RawEvent
from heptrkx.data.hits.trackml_layers import layer_number
from heptrkx.data.hits.weights import with_official_weights
from heptrkx.event.graph import NOISE
from heptrkx.event.hits import Hits
from heptrkx.event.truth import Truth
from heptrkx.simulation.particles import Particles

Cells = dict[str, np.ndarray]  # the columns of TrackML's file

PIXEL_VOLUMES, _PIXEL_BARREL = (7, 8, 9), 8
# In mm, along a sensor's two axes. A pixel's is about what the centre of its cluster gives.
RESOLUTION = {7: (0.0144, 0.0144), 12: (0.0231, 0.346), 16: (0.0346, 3.118)}  # from this volume on
_PITCH = np.array([0.05, 0.05625])  # mm
_HALF_SIZE = np.array([8.4, 36.0])  # mm, of a pixel sensor
_THICKNESS = (0.3, 0.15)  # mm, on a disk and in the barrel
_DRIFT = 0.12  # the tangent of the Lorentz angle in the barrel
_CHARGE_SPREAD = 0.1  # of a cell's value, which is the length of the path through it
_HIT_EFFICIENCY = 0.99
_STEEPEST = 9.95  # slope against a sensor's normal. TrackML has no hits of flatter crossings.


def digitise(
    name: str,
    crossings: pd.DataFrame,
    particles: Particles,
    modules: pd.DataFrame,
    noise: float,
    rng: np.random.Generator,
) -> tuple[RawEvent, Cells]:
    """Every module gets the same noise: in the pixels, `noise` hits for each particle's hit."""
    module = modules.index.get_indexer(crossings["geometry_id"])
    centre, axes = frames(modules)
    offset = crossings[["tx", "ty", "tz"]].to_numpy(float) - centre[module]
    local = np.einsum("nx,nxa->na", offset, axes[module])[:, :2]
    heading = np.einsum(
        "nx,nxa->na", crossings[["tpx", "tpy", "tpz"]].to_numpy(float), axes[module]
    )
    with np.errstate(divide="ignore", invalid="ignore"):
        slope = heading[:, :2] / heading[:, 2:]
    seen = (np.hypot(*slope.T) < _STEEPEST) & (rng.random(len(slope)) < _HIT_EFFICIENCY)
    ids = crossings["particle_id"].to_numpy(int)
    ids, module, local, slope = (values[seen] for values in (ids, module, local, slope))
    is_pixel = modules["volume_id"].isin(PIXEL_VOLUMES).to_numpy()
    rate = noise * is_pixel[module].sum() / is_pixel.sum()
    noisy = np.repeat(np.arange(len(modules)), rng.poisson(rate, len(modules)))
    ids = np.append(ids, np.full(len(noisy), NOISE))
    module = np.append(module, noisy)
    local = np.vstack([local, rng.uniform(-1, 1, (len(noisy), 2)) * _half_sizes(modules)[noisy]])
    # Noise looks like a particle that came from near the origin, and was then deflected.
    outwards = centre[noisy] / np.linalg.norm(centre[noisy], axis=1, keepdims=True)
    deflected = np.einsum("nx,nxa->na", outwards, axes[noisy])
    deflected = deflected[:, :2] / deflected[:, 2:] + rng.normal(0, 0.4, (len(noisy), 2))
    slope = np.vstack([slope, np.clip(deflected, -_STEEPEST, _STEEPEST)])

    order = np.lexsort((rng.random(len(ids)), module))  # a row says nothing of its particle
    ids, module, local, slope = (values[order] for values in (ids, module, local, slope))
    volume, layer, module_id = modules[["volume_id", "layer_id", "module_id"]].to_numpy()[module].T
    measured = local + rng.normal(0, resolution_in(volume))
    pixels = np.flatnonzero(is_pixel[module])
    cells, measured[pixels] = _clusters(
        local[pixels], slope[pixels], volume[pixels] == _PIXEL_BARREL, rng
    )
    cells["hit_id"] = pixels[cells["hit_id"]] + 1
    x, y, z = (centre[module] + np.einsum("nxa,na->nx", axes[module][..., :2], measured)).T
    numbers = layer_number(volume, layer), np.arange(1, len(ids) + 1), module_id
    hits = Hits(np.hypot(x, y), np.arctan2(y, x), z, *numbers, name=name)
    return with_official_weights(RawEvent(hits, Truth(ids, particles))), cells


def frames(modules: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    """[M, 3] centres, and [M, 3, 3] matrices whose columns are a sensor's axes and its normal."""
    axes = modules[[f"rot_{x}{axis}" for x in "xyz" for axis in "uvw"]].to_numpy()
    return modules[["cx", "cy", "cz"]].to_numpy(), axes.reshape(-1, 3, 3)


def resolution_in(volume: np.ndarray) -> np.ndarray:
    """[N, 2]"""
    return np.array(list(RESOLUTION.values()))[np.digitize(volume, list(RESOLUTION)) - 1]


def _half_sizes(modules: pd.DataFrame) -> np.ndarray:
    """[M, 2] of a rectangle, which has its corners as bounds, or of that within a trapezoid."""
    bounds = modules[[f"bound_param{at}" for at in range(4)]].to_numpy()
    return np.where(bounds[:, :1] < 0, bounds[:, [2, 3]], bounds[:, [0, 2]])


def _clusters(
    local: np.ndarray, slope: np.ndarray, in_barrel: np.ndarray, rng: np.random.Generator
) -> tuple[Cells, np.ndarray]:
    """The cells under each path through a sensor, and the [N, 2] centres of their charge."""
    thickness = np.take(_THICKNESS, in_barrel.astype(int))[:, None]
    length = thickness[:, 0] * np.sqrt(1 + (slope**2).sum(axis=1))
    span = thickness * (slope - in_barrel[:, None] * [_DRIFT, 0]) / _PITCH  # in cells
    start = (local + _HALF_SIZE) / _PITCH - span / 2

    # Cut each path, which runs from t = 0 to 1, wherever it passes from one cell into the next.
    every = np.arange(len(local))
    owners, cuts = [every, every], [0.0 * every, 0.0 * every + 1]
    for begin, width in zip(start.T, span.T, strict=True):
        low, high = np.floor(np.sort([begin, begin + width], axis=0)).astype(int)
        owner = np.repeat(every, high - low)
        line = low[owner] + 1 + np.arange(len(owner)) - np.searchsorted(owner, owner)
        owners.append(owner)
        cuts.append((line - begin[owner]) / width[owner])
    owner, t = np.concatenate(owners), np.concatenate(cuts)
    order = np.lexsort((t, owner))
    owner, t = owner[order], t[order]
    within = np.diff(t) > 0
    owner, share, middle = owner[1:][within], np.diff(t)[within], (t[1:] + t[:-1])[within] / 2

    channel = np.floor(start[owner] + middle[:, None] * span[owner]).astype(int)
    on_sensor = ((channel >= 0) & (channel < np.round(2 * _HALF_SIZE / _PITCH))).all(axis=1)
    owner, share, channel = owner[on_sensor], share[on_sensor], channel[on_sensor]
    value = length[owner] * share * np.abs(rng.normal(1, _CHARGE_SPREAD, len(owner)))
    total = np.bincount(owner, value, len(local))[:, None]
    moments = np.transpose([np.bincount(owner, value * (x + 0.5), len(local)) for x in channel.T])
    centres = np.where(total > 0, moments / np.maximum(total, 1e-12) * _PITCH - _HALF_SIZE, local)
    return {"hit_id": owner, "ch0": channel[:, 0], "ch1": channel[:, 1], "value": value}, centres
