"""The two steps of subspace iteration on a sparse matrix."""

import numpy as np

from tnt.kernels.compiled import kernel


@kernel
def multiply(targets: np.ndarray, sources: np.ndarray, entries: np.ndarray, dense: np.ndarray, size: int) -> np.ndarray:
    """The sparse matrix with `entries` at (targets, sources), times `dense`."""
    out = np.zeros((size, dense.shape[1]))
    for i in range(len(entries)):
        for r in range(dense.shape[1]):
            out[targets[i], r] += entries[i] * dense[sources[i], r]
    return out


def orthonormal(basis: np.ndarray) -> np.ndarray:
    """An orthonormal basis of the same span, by way of the small Gram matrix, which is far quicker than QR."""
    sizes, directions = np.linalg.eigh(basis.T @ basis)
    kept = sizes > max(sizes[-1], 1e-300) * 1e-12
    return np.asarray(basis @ (directions[:, kept] / np.sqrt(sizes[kept])))
