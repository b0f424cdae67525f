"""Which candidates for pair terms are worth making."""

import itertools
from collections.abc import Collection
from typing import Literal, NamedTuple

from tnt.features.encoder import Encoder
from tnt.pairs import joint, screening
from tnt.pairs.rows import Sources
from tnt.pipeline.pair_rows import Store
from tnt.plan import PairSearch
from tnt.runtime.engine import Engine, deal
from tnt.runtime.shards import Shard

_MOST_FACTORED_COLUMNS = 12
_MOST_JOINED_COLUMNS = 9  # These give 36 pairs and 84 triples.
_JOINT_SHARE = 5 / 6  # Of the terms, so that a few strong tables have room beside the weak ones.
_FEWEST_JOINT_TABLES = 4


class Proposal(NamedTuple):
    """How to make a candidate. The matrix of an SVD counts the positive rows, or the negative ones."""

    kind: Literal["table", "joint", "positives", "negatives"]
    sets: tuple[Sources, ...]  # The columns of each of its terms.


def _pairs_of(columns: list[int]) -> list[Sources]:
    """Those of the first columns come first, in case a deadline ends the list."""
    return [(min(a, b), max(a, b)) for i, b in enumerate(columns) for a in columns[:i]]


def screened(
    engine: Engine,
    store: Store,
    plan: PairSearch,
    parts: list[Shard],
    encoder: Encoder,
    sources: list[int],
    allowed: Collection[Sources],
    deadline: float,
) -> list[Proposal]:
    """The tables and SVDs that pass a test, the clearest first. `sources` has the most used columns first."""
    columns = [source for source in sources if source >= 0]
    sizes = {column: len(encoder.vocabulary.values(encoder.position[column])) for column in encoder.categories}
    factored = set(sorted(columns, key=lambda column: -sizes.get(column, 0))[:_MOST_FACTORED_COLUMNS])

    def passed(sets: list[Sources]) -> list[screening.Passed]:
        def screen(share: list[Sources]) -> list[screening.Passed]:
            rows = store.read(parts, sorted({source for own in share for source in own}))
            return screening.screen(rows, share, factored, deadline)

        sets = [each for each in sets if (each in allowed or not allowed) and set(each) <= set(sources)]
        shares = deal(sets, engine.slots)
        return sorted(itertools.chain(*engine.map(screen, shares) if shares else ()), key=lambda each: (-each.z, each))

    found = passed([*((source,) for source in sources if source < 0), *_pairs_of(columns)])
    if plan.most_columns >= 3:
        # A third column is likeliest to matter beside a pair that does.
        leading = dict.fromkeys(itertools.chain(*(each.sources for each in found if len(each.sources) == 2)))
        ranked = [*dict.fromkeys([*list(leading)[: _MOST_JOINED_COLUMNS // 2], *columns])][:_MOST_JOINED_COLUMNS]
        triples = [each for each in allowed if len(each) == 3] or itertools.combinations(sorted(ranked), 3)
        found = sorted([*found, *passed(list(triples))], key=lambda each: -each.z)
    return [Proposal(each.kind, (each.sources,)) for each in found]


def joint_fits(
    engine: Engine,
    store: Store,
    plan: PairSearch,
    parts: list[Shard],
    categories: list[int],
    allowed: Collection[Sources],
    most_terms: int,
) -> list[Proposal]:
    """One of pairs and one of triples among the most used categories, if they pass a test."""
    found = []
    for size in range(2, plan.most_columns + 1):
        sets = [each for each in allowed if len(each) == size and set(each) <= set(categories)]
        if not allowed:
            sets = joint.spread_sets(categories[:_MOST_JOINED_COLUMNS], size, int(_JOINT_SHARE * most_terms))
        found += [Proposal("joint", tuple(sets))] * (len(sets) >= _FEWEST_JOINT_TABLES)

    def passes(proposal: Proposal) -> bool:
        rows = store.read_without_trees(parts, sorted({*itertools.chain(*proposal.sets)}))
        return joint.passes_test(rows, proposal.sets)

    return list(itertools.compress(found, engine.map(passes, found)))
