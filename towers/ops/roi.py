"""Reading a feature pyramid at chosen places: aligned RoIAlign, and neighbourhoods of cells."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from towers.compat import tf
from towers.ops import boxes as box_ops
from towers.ops.portable import is_to_convert, roi_align_for_onnx
from towers.ops.products import sparse_product
from towers.task import Tensor


class Pyramid:
    """Maps [B, H, W, C], finest first, flattened into a float32 table with one row per cell.

    Reading any mixture of levels is then one op, and so is its gradient.
    """

    def __init__(self, maps: Sequence[Tensor], strides: Sequence[int]) -> None:
        self.maps, self.strides = list(maps), list(strides)
        self.channels = maps[0].shape.as_list()[-1]
        shapes = tf.stack([tf.shape(level) for level in maps])
        self._images = tf.cast(tf.range(shapes[0, 0]), tf.int64)[:, None]
        shapes = tf.cast(shapes, tf.int64)  # A GPU leaves int32 arithmetic to the host.
        self._batch, self._heights, self._widths = shapes[0, 0], shapes[:, 1], shapes[:, 2]
        self._cells = self._heights * self._widths
        self._starts = tf.cumsum(self._cells, exclusive=True)
        self._table: Tensor = None

    def level_for(self, boxes: Tensor, finest_size: float, levels: int) -> Tensor:
        """Choose level 0 for sides below twice `finest_size`, and one more per doubling."""
        side = tf.sqrt(tf.maximum(box_ops.area(boxes), 1e-6))
        doublings = tf.floor(tf.log(side / finest_size) / np.log(2) + 1e-6)
        return tf.cast(tf.clip_by_value(tf.cast(doublings, tf.int64), 0, levels - 1), tf.int32)

    def align(
        self, boxes: Tensor, levels: Tensor, size: int, samples: int = 2, most_rois: int = 0
    ) -> Tensor:
        """Pool boxes [B, R, 4], each from its level, to [B * R, size * size * C].

        Each bin is the mean of `samples` x `samples` bilinear samples, with pixel centres at
        halves. With `samples` of 0, each axis takes the bin's size in cells, rounded up.
        `most_rois` bounds B * R, so that a large batch can stay within a GPU kernel's limit.

        Pooling is a sparse matrix product. Unlike `crop_and_resize`, whose gradient races between
        CPU threads, it gives the same bits every time.
        """
        if is_to_convert():
            return self._align_for_onnx(boxes[0], levels[0], size, samples)
        first_row, heights, widths = self._locate(levels)
        scale = tf.gather(1 / np.array(self.strides, np.float32), levels)[..., None]
        x1, y1, x2, y2 = tf.unstack(tf.reshape(boxes * scale, [-1, 4]), 4, 1)
        taps = partial(_fixed_taps, samples=samples) if samples else _adaptive_taps
        ys, xs = taps(y1, y2, heights, size), taps(x1, x2, widths, size)
        ys = ys._replace(cells=first_row[:, None, None] + ys.cells * widths[:, None, None])
        bins, cells, weights = _pair_all(ys, xs) if samples else _pair_used(ys, xs, size)
        count = tf.size(first_row) * size * size
        # The fixed grid of 2 x 2 samples has 16 entries per bin. Adaptive grids get twice that.
        entries = most_rois * size * size * (4 * samples**2 or 32)
        table, weights = self._table_after(boxes), tf.stop_gradient(weights)
        pooled = sparse_product(tf.stack([bins, cells], 1), weights, count, table, entries)
        return tf.reshape(pooled, [-1, size * size * self.channels])

    def neighbourhoods(self, cells: Tensor) -> Tensor:
        """Return what a 3 x 3 convolution would see at cells [B, S], as [B * S, 9 * C].

        Cells are numbered within their image, level after level and row after row.
        """
        cells = tf.cast(cells, tf.int64)
        levels = tf.reduce_sum(tf.cast(cells[..., None] >= self._starts[1:], tf.int64), -1)
        first_row, heights, widths = (part[:, None] for part in self._locate(levels))
        within = tf.reshape(cells - tf.gather(self._starts, levels), [-1, 1])
        dy, dx = np.mgrid[-1:2, -1:2].reshape(2, 9).astype(np.int64)
        y, x = within // widths + dy, within % widths + dx
        inside = (y >= 0) & (y < heights) & (x >= 0) & (x < widths)
        rows = tf.gather(
            self._table_after(cells), (first_row + y * widths + x) * tf.cast(inside, tf.int64)
        )
        return tf.reshape(rows * tf.cast(inside, tf.float32)[..., None], [-1, 9 * self.channels])

    def _table_after(self, first_use: Tensor) -> Tensor:
        """The table is a copy of the maps, so it is made no sooner than it is needed."""
        if self._table is None:
            rows = [tf.reshape(level, [-1, self.channels]) for level in self.maps]
            with tf.control_dependencies([first_use]):
                self._table = tf.cast(tf.concat(rows, 0), tf.float32)
        return self._table

    def _align_for_onnx(self, boxes: Tensor, levels: Tensor, size: int, samples: int) -> Tensor:
        pooled = []
        for level, (features, stride) in enumerate(zip(self.maps[:-1], self.strides, strict=False)):
            is_here = tf.cast(tf.equal(levels, level), tf.float32)[:, None]
            crops = roi_align_for_onnx(features, boxes * is_here / stride, size, samples)
            pooled.append(tf.reshape(crops, [-1, size * size * self.channels]) * is_here)
        return tf.add_n(pooled)

    def _locate(self, levels: Tensor) -> list[Tensor]:
        """For levels [B, R], give each map's first row in the table and its size, as [B * R]."""
        first = self._batch * tf.gather(self._starts, levels)
        first += self._images * tf.gather(self._cells, levels)
        sizes = tf.gather(self._heights, levels), tf.gather(self._widths, levels)
        return [tf.reshape(part, [-1]) for part in (first, *sizes)]


class _Taps(NamedTuple):
    """Along one axis, the cells that each bin reads and their weights, both [R, size, taps].

    Where RoIs differ in their number of taps, `counts` [R] says how many each one uses.
    """

    cells: Tensor
    weights: Tensor
    counts: Tensor = None


def _fixed_taps(start: Tensor, end: Tensor, length: Tensor, size: int, samples: int) -> _Taps:
    """Two taps per sample."""
    fractions = (np.arange(size * samples, dtype=np.float32) + 0.5) / (size * samples)
    last = tf.cast(length, tf.float32)[:, None] - 1
    points, inside = _clamp(start[:, None] + (end - start)[:, None] * fractions - 0.5, last)
    low, share = tf.floor(points), inside / samples
    cells = tf.cast(tf.stack([low, tf.minimum(low + 1, last)], -1), tf.int64)
    weights = tf.stack([(1 - (points - low)) * share, (points - low) * share], -1)
    return _Taps(*(tf.reshape(part, [-1, size, 2 * samples]) for part in (cells, weights)))


def _adaptive_taps(start: Tensor, end: Tensor, length: Tensor, size: int) -> _Taps:
    """One tap per cell. A bin's n samples lie at most a cell apart, so they touch n + 1 cells."""
    bin_size = ((end - start) / size)[:, None, None]
    samples = tf.where_v2(bin_size > 0, tf.ceil(bin_size), 0.0)
    divisor = tf.maximum(samples, 1)
    steps = tf.cast(tf.range(tf.cast(tf.reduce_max(divisor), tf.int32) + 1), tf.float32)
    offsets = np.arange(size, dtype=np.float32)[:, None] + (steps + 0.5) / divisor
    last = tf.cast(length, tf.float32)[:, None, None] - 1
    points, inside = _clamp(start[:, None, None] - 0.5 + offsets * bin_size, last)
    share = inside * tf.cast(steps < samples, tf.float32) / divisor
    cells = tf.floor(points[..., :1]) + steps
    # [R, size, cell, sample]: the bilinear weight of each cell in each sample.
    nearness = tf.nn.relu(1 - tf.abs(cells[..., None] - points[:, :, None]))
    weights = tf.reduce_sum(nearness * share[:, :, None], -1)
    counts = tf.cast(samples[:, 0, 0] + 1, tf.int64)
    return _Taps(tf.cast(tf.minimum(cells, last), tf.int64), weights, counts)


def _clamp(points: Tensor, last: Tensor) -> tuple[Tensor, Tensor]:
    """Move points onto the map, and return 1 for those that were at most a cell outside it."""
    inside = tf.cast((points >= -1) & (points <= last + 1), tf.float32)
    # The comparison also maps NaN to 0, so that a diverged run fails by its loss, not by an index.
    return tf.minimum(tf.where_v2(points > 0, points, 0.0), last), inside


def _pair_all(ys: _Taps, xs: _Taps) -> list[Tensor]:
    """Pair every vertical tap with every horizontal one. Return flat bins, cells and weights."""
    taps = ys.cells.shape[2]
    y_taps, x_taps = np.divmod(np.arange(taps**2), taps)

    def paired(vertical: Tensor, horizontal: Tensor) -> tuple[Tensor, Tensor]:
        vertical = tf.gather(vertical, y_taps, axis=2)[:, :, None]
        return vertical, tf.gather(horizontal, x_taps, axis=2)[:, None]

    cells = tf.reshape(tf.add(*paired(ys.cells, xs.cells)), [-1, len(y_taps)])
    bins = tf.cast(tf.range(tf.shape(cells)[0]), tf.int64)[:, None] + tf.zeros_like(cells)
    weights = tf.multiply(*paired(ys.weights, xs.weights))
    return [tf.reshape(part, [-1]) for part in (bins, cells, weights)]


def _pair_used(ys: _Taps, xs: _Taps, size: int) -> list[Tensor]:
    """Like `_pair_all`, but without padding: one long, thin box would make every RoI as large."""
    pairs = ys.counts * xs.counts
    lengths = tf.reshape(tf.tile(pairs[:, None], [1, size * size]), [-1])
    ends = tf.cumsum(lengths)
    entries = tf.cast(tf.range(tf.cast(tf.reduce_sum(lengths), tf.int32)), tf.int64)
    bins = tf.searchsorted(ends, entries, side="right", out_type=tf.int64)
    within, rois = entries - tf.gather(ends - lengths, bins), bins // (size * size)
    x_counts = tf.gather(xs.counts, rois)
    y_taps, x_taps = (tf.shape(taps.cells, out_type=tf.int64)[2] for taps in (ys, xs))
    y_index = bins // size * y_taps + within // x_counts
    x_index = (rois * size + bins % size) * x_taps + within % x_counts

    def take(values: Tensor, index: Tensor) -> Tensor:
        return tf.gather(tf.reshape(values, [-1]), index)

    cells = take(ys.cells, y_index) + take(xs.cells, x_index)
    return [bins, cells, take(ys.weights, y_index) * take(xs.weights, x_index)]
