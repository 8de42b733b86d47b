"""Masked prediction of speech units, through overlapping speech and noise.

HuBERT: Hsu et al. 2021, arXiv:2106.07447. WavLM: Chen et al. 2022, arXiv:2110.13900.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from tlx.core.checks import check_fields, require_at_least, require_share, require_unit
from tlx.core.errors import UserError
from tlx.models.wav2vec2 import Wav2Vec2

_BANDS, _COEFFICIENTS = 23, 13
_SPEECH_DECIBELS, _NOISE_DECIBELS = (-5, 5), (-5, 20)


@dataclass(frozen=True)
class SpeechUnits:
  """At each masked frame, the network names the cluster of the clean clip's MFCCs there.

  A masked frame is zeros and not a learnt vector, the readout is linear, and the noise is white.
  """

  units: int = 100
  starts: float = 0.08  # the share of frames at which a mask begins
  span: int = 10  # or half of a short clip
  overlapped: float = 0.2  # the share of clips into which something is mixed
  noisy: float = 0.1  # the share of those in which it is noise, and not another clip

  def __post_init__(self) -> None:
    check_fields(self)
    require_at_least(2, units=self.units)
    require_at_least(1, span=self.span)
    require_share(starts=self.starts)
    require_unit(overlapped=self.overlapped, noisy=self.noisy)

  def clusters(self, clips: Sequence[np.ndarray], network: Wav2Vec2) -> np.ndarray:
    """Their centres, by k-means."""
    from scipy.cluster.vq import kmeans2

    frames_TC = np.concatenate([mfccs(clip, network) for clip in clips])
    if (count := len(np.unique(frames_TC, axis=0))) < self.units:
      raise UserError(f"The clips have {count} different frames, too few for {self.units} units.")
    return kmeans2(frames_TC, self.units, 20, minit="++", rng=0)[0]

  def targets(self, clip: np.ndarray, centres_UC: np.ndarray, network: Wav2Vec2) -> np.ndarray:
    nearness_TU = 2 * mfccs(clip, network) @ centres_UC.T - (centres_UC**2).sum(axis=1)
    return nearness_TU.argmax(axis=1).astype(np.int32)

  def mask(self, frames: int, rng: np.random.Generator) -> np.ndarray:
    span = min(self.span, max(frames // 2, 1))
    places = frames - span + 1
    count = np.clip(int(self.starts * frames + rng.random()), 1, places)
    masked = np.zeros(frames, bool)
    masked[rng.choice(places, count, replace=False)[:, None] + np.arange(span)] = True
    return masked

  def mixed(
    self, clip: np.ndarray, another: Callable[[], np.ndarray], rng: np.random.Generator
  ) -> np.ndarray:
    """What is added covers at most half of the clip, so the main speaker can be told."""
    if rng.random() >= self.overlapped:
      return clip
    is_noise = rng.random() < self.noisy
    other = rng.standard_normal(len(clip), np.float32) if is_noise else another()
    ratio = 10 ** (rng.uniform(*(_NOISE_DECIBELS if is_noise else _SPEECH_DECIBELS)) / 10)
    scale = np.sqrt(np.mean(clip**2) / (ratio * np.mean(other**2) + 1e-12))
    length = rng.integers(1, min(len(clip) // 2, len(other)) + 1)
    here, there = (rng.integers(len(each) - length + 1) for each in (clip, other))
    mixed = clip.copy()
    mixed[here : here + length] += scale * other[there : there + length]
    return mixed


def log_mels(clip: np.ndarray, rate: int, window: int, hop: int, bands: int) -> np.ndarray:
  """[frames, bands]: the log of the power in triangles that are evenly spaced in mels."""
  frames = np.lib.stride_tricks.sliding_window_view(clip, window)[::hop]
  power = np.abs(np.fft.rfft(frames * np.hanning(window))) ** 2
  mels = np.log1p(np.fft.rfftfreq(window, 1 / rate) / 700)
  peaks, spacing = np.linspace(0, mels[-1], bands + 2, retstep=True)
  return np.log(power @ np.maximum(1 - np.abs(mels[:, None] - peaks[1:-1]) / spacing, 0) + 1e-8)


def mfccs(clip: np.ndarray, network: Wav2Vec2) -> np.ndarray:
  """Thirteen for each of the network's frames, with their first and second differences."""
  from scipy.fft import dct

  level = clip / (clip.std() + 1e-7)
  bands = log_mels(level, network.sample_rate, network.window, network.hop, _BANDS)
  orders = [dct(bands, norm="ortho")[:, :_COEFFICIENTS]]
  for _ in range(2):
    padded = np.pad(orders[-1], ((1, 1), (0, 0)), "edge")
    orders.append((padded[2:] - padded[:-2]) / 2)
  return np.hstack(orders)
