"""One column's curve as soft trees, from its levels or from an expression."""

import numpy as np

from tnt.errors import InputError, shown
from tnt.features.encoder import LARGEST, Encoder, Feature
from tnt.soft_trees.algebra import Fork, Node, nested, scaled
from tnt.terms.codes import MISSING_CODE, is_by_value, lookup, number_feature
from tnt.terms.expressions import Code, Constant, Expression, Gated, LookUp, Product, Sum


def above(feature: int, edge: float, node: Node, outputs: int, inclusive: bool = False) -> Fork:
    """The node where the feature is above the edge, and zero elsewhere. The gate is soft for a trillionth of it."""
    width = max(abs(edge), 1e-100) * 1e-12
    return Fork(feature, edge - width if inclusive else edge + width, 2 / width, False, np.zeros(outputs), node)


def curve(encoder: Encoder, column: int, points: np.ndarray, levels: np.ndarray, apart: np.ndarray) -> list[Node]:
    """With one more level (n, outputs) than points, a staircase with the points for edges. With as many, a smooth
    curve through them that never turns between two. `apart` has the levels of the special codes and of missing."""
    feature, zero = encoder.features.index(number_feature(encoder, column)), np.zeros(levels.shape[1])
    nodes: list[Node] = [levels[0]]
    for i, step in enumerate(np.diff(levels, axis=0)):
        if step.any() and len(levels) > len(points):
            nodes.append(above(feature, float(points[i]), step, len(zero)))
        elif step.any():
            middle, width = (points[i] + points[i + 1]) / 2, points[i + 1] - points[i]
            nodes.append(Fork(feature, float(middle), float(2 / width), False, zero, step))
    # A special code's value is missing too, and a flag of its own tells it from the others.
    nodes.append(Fork(feature, 2 * LARGEST, 1.0, True, zero, apart[-1] - levels[0]))
    for part, level in enumerate(apart[:-1]):
        nodes.append(
            Fork(encoder.features.index(Feature(column, "special", part)), 0.5, 4.0, False, zero, level - apart[-1])
        )
    return nodes


def as_nodes(expression: Expression, encoder: Encoder) -> list[Node]:
    """Trees with the same sum. Gates, look-ups by a number's band, and their sums and multiples have such trees."""
    match expression:
        case Constant(numbers):
            return [numbers]
        case Gated(trees):
            return [nested(trees, tree) for tree in range(len(trees.leaves))]
        case Sum(operands):
            return [node for operand in operands for node in as_nodes(operand, encoder)]
        case Product((operand, Constant(factor))):
            return [scaled(node, factor) for node in as_nodes(operand, encoder)]
        case LookUp((Code(column, edges),), keys, table) if not (column in encoder.categories or is_by_value(edges)):
            edges = edges[np.isfinite(edges)]
            apart = np.append(np.searchsorted(edges, encoder.columns[column].special), MISSING_CODE)
            levels = lookup(keys, table, np.arange(len(edges) + 1))
            return curve(encoder, column, edges, levels, lookup(keys, table, apart))
    names = " and ".join(shown(encoder.names[column]) for column in expression.columns(encoder))
    raise InputError(f"This edit would turn a term of {names} into trees, and that term has no such form.")
