"""A 3 x 3 convolution in a quarter of the multiplications: Winograd's F(4 x 4, 3 x 3).

cuDNN has this built in, and TensorFlow's CPU kernels do not. Each 4 x 4 tile of the output comes
from a 6 x 6 patch of the input, by way of 36 independent matrix products over the channels.

It rounds differently from the plain convolution, by about 5e-6, so exports use the plain one.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from towers.compat import tf
from towers.ops.products import suits_cpu
from towers.task import Tensor

_TILE, _PATCH = 4, 6
# With fewer channels, the transforms cost more than they save.
_LEAST_CHANNELS = 32
_VALUES_IN_A_PART = 2**20
# Where polynomials are evaluated; infinity is the sixth point.
_POINTS = np.array([0, 1, -1, 0.5, -2])


def _evaluation(terms: int) -> np.ndarray:
    """The matrix [6, terms] that evaluates a polynomial at the points."""
    return np.vstack([np.vander(_POINTS, terms, increasing=True), np.eye(terms)[-1]])


_FROM_PATCH, _FROM_KERNEL, _FROM_TILE = (
    np.kron(matrix, matrix).astype(np.float32)
    for matrix in (np.linalg.inv(_evaluation(_PATCH)).T, _evaluation(3), _evaluation(_TILE))
)


def is_large(side: float, channels: int) -> bool:
    """Say whether maps with about this short side have enough cells to gain from Winograd."""
    return side >= max(24, 1.5 * channels**0.5)


class Convolver:
    """Convolves maps that all have the same batch size, height and width, and so the same tiles.

    Given their usual short `side` and their `channels`, it takes large maps a part at a time,
    since the intermediates are more than twice the size of the map. Unless Winograd's method
    `is_wanted`, this is the plain convolution.
    """

    def __init__(self, side: float = 0, channels: int = 0, is_wanted: bool = True) -> None:
        self._is_wanted = is_wanted
        self._parts = max(1, round(side**2 * channels / _VALUES_IN_A_PART))
        self._tiling: _Tiling | None = None

    def __call__(self, inputs: Tensor, kernel: Tensor) -> Tensor:
        """Return `tf.nn.conv2d(inputs, kernel, 1, "SAME")`, for maps with more cells than channels.

        The result differs by about 5e-6 of its largest value. An export gets TensorFlow's own
        kernel, as does any convolution for which that is as fast.
        """
        if not self._gains(inputs, kernel):
            return tf.nn.conv2d(inputs, kernel, 1, "SAME")

        @tf.custom_gradient
        def multiply(maps: Tensor, weights: Tensor) -> tuple[Tensor, Callable[[Tensor], Any]]:
            outputs = _forward(tiling, _cells(maps), weights, tf.gather, lambda tiles: tiles)
            return outputs, lambda upstream: _backward(
                tiling, maps, weights, tf.ensure_shape(upstream, outputs.shape)
            )

        with tf.name_scope("winograd"):
            tiling = self._tiling_of(inputs)
            return multiply(inputs, tf.convert_to_tensor(kernel))

    def then(self, inputs: Tensor, kernel: Tensor, per_cell: Callable[[Tensor], Tensor]) -> Tensor:
        """Return `per_cell(self(inputs, kernel))`, without ever holding the whole convolution.

        `per_cell` must treat each cell on its own. Use this only where no gradient is needed.
        """
        if not self._gains(inputs, kernel):
            return per_cell(tf.nn.conv2d(inputs, kernel, 1, "SAME"))
        if self._parts == 1:
            return _forward(self._tiling_of(inputs), _cells(inputs), kernel, tf.gather, per_cell)
        rows = tf.reshape(inputs, [-1, inputs.shape[-1]])
        return _forward(self._tiling_of(inputs), rows, kernel, _gather_or_zero, per_cell)

    def _tiling_of(self, maps: Tensor) -> "_Tiling":
        self._tiling = self._tiling or _Tiling(maps, self._parts)
        return self._tiling

    def _gains(self, inputs: Tensor, kernel: Tensor) -> bool:
        is_wide = min(kernel.shape.as_list()[2:]) >= _LEAST_CHANNELS
        return self._is_wanted and kernel.shape[:2] == (3, 3) and is_wide and suits_cpu(inputs)


class _Tiling:
    """Where the patches and tiles of maps [B, H, W, C] lie, as indices of cells.

    Copying whole cells by index is far faster than slicing and transposing. `patches` has an
    array [36, tiles] for each part, and `tiles` one of [16, tiles].
    """

    def __init__(self, maps: Tensor, parts: int) -> None:
        self._shape = maps.shape[:3]
        shape = tf.shape(maps)[:3]
        # Cells count from 1. Places outside the map get 0, which `_cells` makes a row of zeros.
        cells = tf.reshape(tf.range(1, tf.reduce_prod(shape) + 1), shape)
        overhang = (-shape % _TILE)[:, None] * np.array([[0, 0], [0, 1], [0, 1]], np.int32)
        cells = tf.pad(cells, overhang + np.array([[0, 0], [1, 1], [1, 1]], np.int32))
        patches = tf.image.extract_patches(
            cells[..., None], [1, _PATCH, _PATCH, 1], [1, _TILE, _TILE, 1], [1] * 4, "VALID"
        )
        grid, count = tf.shape(patches)[:3], tf.size(patches) // _PATCH**2
        # Empty tiles make a part's length odd. Rows that are a power of two apart compete for the
        # same cache lines, which halves the speed of the transforms.
        length = (count + (parts - 1)) // (2 * parts) * 2 + 1
        spare = [[0, parts * length - count], [0, 0]]
        patches = tf.reshape(tf.pad(tf.reshape(patches, [count, -1]), spare), [parts, length, -1])
        self.patches = tf.unstack(tf.transpose(patches, [0, 2, 1]), parts)
        inner = np.arange(_PATCH**2).reshape(_PATCH, _PATCH)[1:-1, 1:-1].ravel()
        self.tiles = [tf.gather(part, inner) for part in self.patches]
        tiles = tf.range(count)
        rows = (tiles // length * _TILE**2 + np.arange(_TILE**2)[:, None]) * length + tiles % length
        rows = tf.reshape(rows, grid * np.array([_TILE**2, 1, 1], np.int32))
        self._sources = tf.batch_to_space_nd(rows, [_TILE, _TILE], overhang[1:])

    def assemble(self, parts: list[Tensor]) -> Tensor:
        """Join the parts' tiles, each [1, 16, tiles, C], into maps."""
        channels = parts[0].shape[-1]
        rows = tf.reshape(tf.concat(parts, 0), [-1, channels])
        return tf.ensure_shape(tf.gather(rows, self._sources), [*self._shape, channels])


def _forward(
    tiling: _Tiling,
    cells: Tensor,
    kernel: Tensor,
    gather: Callable[[Tensor, Tensor], Tensor],
    per_cell: Callable[[Tensor], Tensor],
) -> Tensor:
    # Control dependencies keep one large intermediate alive at a time. Without them, every
    # layer's kernel would be transformed, to four times its size, before the first layer runs.
    with tf.control_dependencies([cells]):
        kernel = _transform(_FROM_KERNEL, kernel)
    done: list[Tensor] = []
    for indices in tiling.patches:
        with tf.control_dependencies(done[-1:]):
            patches = _transform(_FROM_PATCH, gather(cells, indices))
        done.append(per_cell(_to_tiles(tf.matmul(patches, kernel))))
    return tiling.assemble(done)


def _backward(tiling: _Tiling, maps: Tensor, weights: Tensor, upstream: Tensor) -> list[Tensor]:
    """The input's gradient is a convolution too, by the flipped kernel.

    The kernel's gradient uses the same patches, so nothing large is kept from the forward pass.
    """
    flipped, changes = _FROM_KERNEL[:, ::-1], _cells(upstream)
    with tf.control_dependencies([changes]):
        cells, kernel = _cells(maps), _transform(flipped, weights)
    done, pairs = list[Tensor](), None
    for patch_indices, tile_indices in zip(tiling.patches, tiling.tiles, strict=True):
        with tf.control_dependencies(done[-1:]):
            patches = _transform(_FROM_PATCH, tf.gather(changes, patch_indices))
        with tf.control_dependencies([patches]):
            tiles = _transform(_FROM_TILE, tf.gather(cells, tile_indices))
        product = tf.matmul(tiles, patches, transpose_a=True)
        pairs = product if pairs is None else pairs + product
        with tf.control_dependencies([pairs]):
            done.append(_to_tiles(tf.matmul(patches, kernel, transpose_b=True)))
    kernel_gradient = tf.reshape(_transform(flipped.T, pairs), weights.shape)
    with tf.control_dependencies([kernel_gradient]):
        return [tiling.assemble(done), kernel_gradient]


def _to_tiles(products: Tensor) -> Tensor:
    flat = tf.matmul(_FROM_TILE.T, tf.reshape(products, [_PATCH**2, -1]))
    return tf.reshape(flat, [1, _TILE**2, -1, products.shape[-1]])


def _cells(maps: Tensor) -> Tensor:
    channels = maps.shape[-1]
    return tf.concat([np.zeros([1, channels], np.float32), tf.reshape(maps, [-1, channels])], 0)


def _gather_or_zero(rows: Tensor, indices: Tensor) -> Tensor:
    """Gather as from `_cells`, without its copy of a large map."""
    is_inside = tf.cast(indices > 0, tf.float32)[..., None]
    return tf.gather(rows, tf.maximum(indices - 1, 0)) * is_inside


def _transform(matrix: np.ndarray, values: Tensor) -> Tensor:
    """Multiply along the leading axes, which hold the places within a patch, tile or kernel."""
    flat = tf.matmul(matrix, tf.reshape(values, [matrix.shape[1], -1]))
    return tf.reshape(flat, [len(matrix), -1, values.shape[-1]])
