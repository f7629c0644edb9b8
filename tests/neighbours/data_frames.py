"""Parameters meet pandas' tables, with their alignment and their rules for NaN."""

import numpy as np
import pandas as pd
from case import Case

TABLE = pd.DataFrame({"sun": [0.2, 0.9, 0.6], "heat": [11.0, 25.0, 19.0], "seen": [0.3, 1.0, 0.8]})
SITES = pd.DataFrame(
    {"kind": ["a", "b", "a", "b"], "depth": [1.0, np.nan, 3.0, 0.5], "count": [2, 1, 4, 3]},
    index=["w", "x", "y", "z"],
)
OTHER = pd.Series([10.0, 20.0, 30.0], index=["z", "w", "v"])


def series_times_parameter(p):
    power = p[0] * TABLE["sun"] * (1.0 - p[1] * (TABLE["heat"] - 25.0))
    return ((power - TABLE["seen"]) ** 2).sum()


def frame_times_weights(w):
    mixed = TABLE @ w
    return mixed.mean() / mixed.std()


def labels_are_aligned_and_gaps_skipped(p):
    both = SITES["depth"] * p[0] + OTHER * p[1] ** 2
    return (both**2).mean() + np.sum(np.maximum(both, p[2] * OTHER))


def frames_of_rows(p):
    records = pd.DataFrame([{"name": "a", "size": v, "area": v * v} for v in p])
    pairs = pd.DataFrame([("u", p[0]), ("v", p[1] ** 3)], columns=["name", "size"])
    by_size = records.set_index("size").reset_index()
    return (by_size["size"] * by_size["area"]).sum() + pairs.set_index("name").loc["v", "size"]


def limits_of_time(p):
    return p[0] * (min(pd.Timestamp.max, pd.Timestamp("2020-03-01")).month + p[1])


def columns_as_attributes(p):
    return np.std(np.exp(-p[0] * TABLE.sun) * TABLE.heat) + (p[1] * TABLE.seen).values[1] ** 2


def masks_and_indexers(p):
    level = p[0] * SITES["count"] ** p[1]
    chosen = level[SITES["kind"] == "a"]
    return chosen.prod() + level.loc["x"] * level.iloc[-1] + level[level > 1.0].max()


def shifted_and_accumulated(p):
    level = (p[0] * SITES["depth"] + p[1]).cumsum()
    return (level.diff().fillna(p[2]) * level.shift(-1).ffill()).dropna().var()


def new_columns(p):
    frame = SITES.copy()
    frame["model"] = p[0] * frame["depth"] + p[1]
    frame["model"] *= frame["count"]
    frame = frame.assign(error=lambda d: d["model"] - p[2] ** 2)
    return (frame[["model", "error"]] ** 2).sum(axis=1).sum()


def tables_of_parameters(p):
    weights = pd.Series(p, index=["seen", "sun", "heat"])
    scaled = pd.DataFrame({"a": TABLE.dot(weights), "b": p**2})
    joined = pd.concat([scaled, (TABLE * weights).sub(scaled["b"], axis=0)], axis=1)
    return np.linalg.norm(joined) + joined.T.mean().to_numpy() @ p


def limits_and_choices(p):
    level = (p[0] * SITES["depth"]).clip(upper=p[1]).add(OTHER, fill_value=p[2])
    return (level.where(level > 12.0, p[0] ** 2).abs() ** 1.5).sum()


def constants_use_all_of_pandas(p, scale):
    means = (SITES["count"] * scale).groupby(SITES["kind"]).mean()
    means["a"] = 7.0
    return ((means * p[0]) ** 2).sum()


def summed_in_a_loop(p):
    total = 0
    for k in range(3):
        total = total + p[k] * TABLE["sun"] ** k
    return np.mean((total - TABLE["seen"]) ** 2) + sum(p[0] * total)


def groups_and_mappings(p):
    frame = SITES.assign(decay=SITES["depth"].apply(lambda depth: np.exp(-p[0] * depth)))
    centred = frame["decay"] - frame.groupby("kind")["decay"].transform("mean") * p[1]
    return (centred**2).groupby(frame["kind"]).sum().max()


def an_operation_with_no_rule(p):
    return (p[0] * SITES["count"]).rolling(2).mean().sum()


def groups_see_later_columns(p):
    frame = SITES.assign(level=p[0] * SITES["count"])
    groups = frame.groupby("kind")
    frame["level"] = frame["level"] - p[1] * groups["level"].transform("mean")
    frame["square"] = frame["level"] ** 2
    return groups["level"].max().sum() + groups["square"].mean().prod()


def periods_of_unsorted_times(p):
    series = pd.Series(p, pd.to_datetime(["2020-01-05", "2020-01-01", "2020-01-02"]))
    return (series.groupby(pd.Grouper(freq="3D")).sum() ** 2).sum()


def labels_become_entries(p):
    curve = pd.Series(p**2, index=p).reset_index()
    frame = pd.DataFrame({"key": p[[0, 1, 0]], "level": p})
    return curve.prod().sum() + frame.groupby("key", as_index=False).sum().prod().sum()


def bounds_in_reverse(p):
    return (pd.Series(p**2).clip(p[1], p[2]) ** 2).sum()


def mapped_to_a_mask(p):
    series = pd.Series(p)
    return series[series.map(lambda level: "high" if level > 0.5 else "low") == "high"].prod()


def shared_memory(p):
    buffer = 2.0 * p
    series = pd.Series(buffer, copy=False)
    buffer *= p
    return series.sum()


def at(*rest):
    return lambda r: (np.array([0.7, 1.3, 0.4]), *rest)


CASES = [
    Case(series_times_parameter, at()),
    Case(frame_times_weights, at()),
    Case(labels_are_aligned_and_gaps_skipped, at()),
    Case(frames_of_rows, at()),
    Case(limits_of_time, at()),
    Case(columns_as_attributes, at()),
    Case(masks_and_indexers, at()),
    Case(shifted_and_accumulated, at()),
    Case(new_columns, at()),
    Case(tables_of_parameters, at()),
    Case(limits_and_choices, at()),
    Case(summed_in_a_loop, at()),
    Case(groups_and_mappings, at()),
    Case(groups_see_later_columns, at()),
    Case(periods_of_unsorted_times, at()),
    Case(labels_become_entries, at()),
    Case(bounds_in_reverse, at()),
    Case(mapped_to_a_mask, at()),
    Case(shared_memory, at(), verdict="right-or-refuse"),
    Case(constants_use_all_of_pandas, at(2.0)),
    Case(an_operation_with_no_rule, at(), verdict="right-or-refuse"),
]
