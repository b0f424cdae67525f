"""A slow James-Stein tree on rows in memory, written from the paper's text. It shares no arithmetic with TNT's."""

import numpy as np


def mean(rows, y, w):
    return np.average(y[rows], axis=0, weights=w[rows])


def error(rows, value, y, w):
    return (w[rows] * ((y[rows] - value) ** 2).sum(axis=1)).sum()


def eq5(leaves, y, w, strength, grand_mean=None):
    """The shrunken value of each leaf, given as row numbers."""
    means = [mean(rows, y, w) for rows in leaves]
    if len(leaves) < 4:
        return means
    grand_mean = np.mean(means, axis=0) if grand_mean is None else grand_mean
    everyone = np.concatenate(leaves)
    floor = 0.01 * error(everyone, mean(everyone, y, w), y, w) / w[everyone].sum()
    total = 0
    for rows, own in zip(leaves, means, strict=True):
        variance = max(error(rows, own, y, w) / w[rows].sum(), floor)
        total += w[rows].sum() / variance * ((own - grand_mean) ** 2).sum()
    factor = max(0, 1 - strength * (len(leaves) - 3) / total)
    return [grand_mean + factor * (own - grand_mean) for own in means]


def candidates(rows, bins, features, missing, w):
    for feature in features:
        column = bins[rows, feature]
        for last in np.unique(column[column != missing]):
            for missing_left in [False, True][: 1 + (column == missing).any()]:
                left = np.where(column == missing, missing_left, column <= last)
                learned = missing_left if (column == missing).any() else w[rows[left]].sum() > w[rows[~left]].sum()
                yield (feature, last, learned), rows[left], rows[~left]


def grow_tree(bins, y, w, config, features_of):
    """Returns {node: (feature, last left bin, missing goes left)} and {leaf: value}."""
    leaves, splits, size = {0: np.flatnonzero(w)}, {}, 1
    from_parent, strength = {0: mean(leaves[0], y, w)}, config.strength * (config.shrinkage != "none")

    def borrowed(rows, node):
        return (w[rows] @ y[rows] + strength * from_parent[node]) / (w[rows].sum() + strength)

    newest = [0]
    for _ in range(config.depth):
        frozen, opened, newest = dict(leaves), newest, []
        grand_mean = np.mean([mean(rows, y, w) for rows in frozen.values()], axis=0)
        for node in opened:
            rows, others = frozen[node], [rows for other, rows in frozen.items() if other != node]

            def loss(parts, node=node, others=others, grand_mean=grand_mean):
                if config.shrinkage == "parent":
                    values = [borrowed(part, node) for part in parts] if len(parts) == 2 else [from_parent[node]]
                else:
                    values = eq5([*parts, *others], y, w, strength, grand_mean)
                return sum(error(part, value, y, w) for part, value in zip(parts, values, strict=False))

            best, choice = loss([rows]), None
            margin = 1e-9 * best + 1e-15
            for split, *parts in candidates(rows, bins, features_of(node), config.bins - 1, w):
                is_open = np.ptp(y[rows], axis=0).any() and min(w[part].sum() for part in parts) >= config.fewest_rows
                if is_open and loss(parts) < best - margin:
                    best, choice = loss(parts), (split, parts)
            if choice:
                splits[node] = choice[0]
                del leaves[node]
                for part in choice[1]:
                    leaves[size], from_parent[size] = part, borrowed(part, node)
                    newest.append(size)
                    size += 1
    if config.shrinkage == "parent":
        return splits, {node: from_parent[node] for node in leaves}
    return splits, dict(zip(leaves, eq5(list(leaves.values()), y, w, strength), strict=True))
