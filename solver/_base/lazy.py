"""Dask collections whose rows belong together, computed so that they stay together.

Dask optimizes each column of a table on its own. Each then gets its own copy of a shuffle, and its
own grouping of files into partitions, and either can change the order of its rows. So tables are
read as the user wrote them, shuffles are made repeatable, and whatever may still differ is refused.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sized
from typing import Any

from solver._base.tables import is_dask

Graph = dict[Any, Any]

# Dask's names for the steps that move rows between partitions, and that read several files as one.
_SHUFFLE = re.compile(r"(disk|task|simple|p2p)shuffle|hashjoinp2p|broadcastjoin")
_FUSED_FILES = re.compile(r"parquet\w*-fused-")
_WAY_OUT = (
    "Pass Dask columns of one table, without .values or compute(). Or persist() the whole table "
    "first, and take every column from that."
)


def computed_together(**arguments: Any) -> dict[str, Any]:
    """Return the per-row arguments of a call, with Dask's as NumPy's or pandas'."""
    for name, value in arguments.items():
        if isinstance(value, Mapping) and any(map(is_dask, value.values())):  # A dict of columns.
            columns = {f"{name}[{key!r}]": column for key, column in value.items()}
            done = computed_together(**arguments | {name: None}, **columns)
            table = dict(zip(value, map(done.pop, columns), strict=True))
            return done | {name: table}
    lazy = {name: value for name, value in arguments.items() if is_dask(value)}
    if not lazy:
        return arguments
    for name, chunks in computed_chunks(arguments).items():
        join, extra = lazy[name].__dask_postcompute__()
        arguments[name] = join(chunks, *extra)
    require_same_order({name: arguments[name] for name in lazy})
    return arguments


def computed_chunks(arguments: dict[str, Any], **options: Any) -> dict[str, Any]:
    """The chunks of Dask's arguments, nested like their keys. `options` go to the scheduler."""
    from dask.array import optimize
    from dask.base import get_scheduler

    graph, keys = joint_graph(arguments)
    get, wanted = get_scheduler(collections=[arguments[next(iter(keys))]]), list(keys.values())
    return dict(zip(keys, get(optimize(graph, wanted), wanted, **options), strict=True))


def joint_graph(arguments: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """Given all per-row arguments, return one graph for Dask's, and the keys of their chunks."""
    from dask.highlevelgraph import HighLevelGraph

    lazy = {name: value for name, value in arguments.items() if is_dask(value)}
    graphs = {name: collection.__dask_graph__() for name, collection in lazy.items()}
    reorderings = {
        name: _reorderings(graphs[name], value) if name in lazy else set()
        for name, value in arguments.items()
        if name in lazy or (isinstance(value, Sized) and not isinstance(value, str))
    }
    moved = max(reorderings, key=lambda name: len(reorderings[name]))
    for name, steps in reorderings.items():
        if steps != reorderings[moved]:
            raise ValueError(
                f"{moved} comes from a Dask merge, shuffle or sort, after which its rows need not "
                f"be in the order of {name}. {_WAY_OUT}"
            )
    for name, graph in graphs.items():
        if reorderings[name]:
            graph = _with_ordered_shuffles(dict(graph))
        elif is_table(lazy[name]):
            lazy[name] = lazy[name].simplify()  # So that only the columns in use are read.
            graph = lazy[name].__dask_graph__()
        if not isinstance(graph, HighLevelGraph):
            graph = HighLevelGraph.from_collections(layer_of(lazy[name].__dask_keys__()), graph)
        graphs[name] = graph
    keys = {name: collection.__dask_keys__() for name, collection in lazy.items()}
    return HighLevelGraph.merge(*graphs.values()), keys


def layer_of(keys: Any) -> Any:
    """The name of the layer of a joint graph that ends in these keys."""
    return layer_of(keys[0]) if isinstance(keys, list | tuple) else keys


def require_same_order(chunks: dict[str, Any]) -> None:
    """Refuse computed tables whose indexes show the same rows in different orders."""
    indexes = {name: chunk.index for name, chunk in chunks.items() if hasattr(chunk, "iloc")}
    names = list(indexes)
    for name in names[1:]:
        first, index = indexes[names[0]], indexes[name]
        if len(index) == len(first) and not index.equals(first) and index.isin(first).all():
            raise ValueError(f"{name} has the rows of {names[0]} in another order. {_WAY_OUT}")


def is_table(collection: Any) -> bool:
    """Whether this is a Dask DataFrame or Series, whose module would load pandas."""
    return hasattr(type(collection), "divisions") and getattr(collection, "ndim", 0) > 0


def _reorderings(graph: Any, collection: Any) -> set[tuple[str, Any]]:
    """The steps whose order of rows depends on the partitions, each with how it cuts the rows.

    Two copies of a repeatable step give the same order if they cut alike.
    """
    steps = defaultdict(list)
    for name, task in _tasks(graph):
        steps[name].append(task)
    found: set[tuple[str, Any]] = set()
    reads = set()
    for name, tasks in steps.items():
        if shuffle := _SHUFFLE.search(name):
            found.add((shuffle[0], len(tasks)))
        elif name.startswith("blockwisemerge") and _has_one_left_partition(tasks):
            found.add(("merge", len(tasks)))
        elif name.startswith("set_partitions_pre") and hasattr(cuts := tasks[0].args[1], "iloc"):
            found.add(("sort", repr(cuts.to_numpy().tolist())))  # Each copy estimates its own.
        elif _FUSED_FILES.search(name):
            reads.add(("files", len(tasks)))
    # A groupby into one partition lists the groups as it meets them in each read.
    is_grouped = getattr(collection, "npartitions", 0) == 1 and any("-tree-" in n for n in steps)
    return found | reads if found or is_grouped else set()


def _tasks(graph: Any) -> Iterator[tuple[str, Any]]:
    """Each task that is still to run, with its step's name, also inside fused tasks."""
    from dask.core import istask

    for key, task in graph.items():
        if isinstance(key, tuple) and istask(task):
            yield key[0], task
            if isinstance(inner := (getattr(task, "args", None) or [None])[0], dict):
                yield from _tasks(inner)


def _has_one_left_partition(merges: list[Any]) -> bool:
    """An inner merge keeps the left table's order, so it starts over in each right partition."""
    lefts = {
        task.args[0].key for task in merges if getattr(task, "kwargs", {}).get("how") == "inner"
    }
    return len(lefts) == 1 < len(merges)


def _with_ordered_shuffles(graph: Graph) -> Graph:
    """Without a cluster, a shuffle appends partitions to files as they finish. Make them queue."""
    for key, task in graph.items():
        if isinstance(key, tuple) and key[0].startswith("shuffle-partition-") and key[1]:
            graph[key] = (_after, (key[0], key[1] - 1), task)
    return graph


def _after(earlier: Any, value: Any) -> Any:
    return value
