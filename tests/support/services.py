"""A simulated sharded service, whose latency is the queueing delay on its hosts' links."""

from dataclasses import replace

import numpy as np

from htl_trainer.datasets.dataset import Dataset

PEAK_LOAD = 1700  # requests a second; two hosts with the default links carry 2,000


def offered_load(rows, pattern, random):
    seconds = np.arange(rows) + random.integers(1000)
    if pattern == "periodic":
        level = 0.6 + 0.4 * np.sin(2 * np.pi * seconds / 90)
    else:
        crowds = np.repeat(random.random(rows // 15 + 2) < 0.25, 15)[random.integers(15) :][:rows]
        level = 0.35 + 0.65 * np.convolve(crowds, np.ones(5) / 5, "same")
    return random.poisson(level * PEAK_LOAD).astype(float)


def service(
    rows, hosts=("kv1", "kv2"), *, link=1000, interface="eth0", pattern="periodic", idle=6, seed=0
):
    """Rows a second apart, with latency in ms. Each host has `idle` counters that mean nothing."""
    random = np.random.default_rng(seed)
    load = offered_load(rows, pattern, random)

    def noisy(values, share):
        return values * random.lognormal(0, share, rows)

    columns, delays = {}, []
    for host in hosts:
        requests = noisy(load / len(hosts), 0.03)
        delays.append(1 / (1 - np.minimum(requests / link, 0.93)))
        network = {"rxpck/s": noisy(2 * requests, 0.01), "txkB/s": noisy(1.4 * requests, 0.02)}
        counters = {
            **{f"{interface}_{name}": values for name, values in network.items()},
            **{f"all_{name}": values + 3 for name, values in network.items()},
            "lo_rxpck/s": random.poisson(3, rows),
            "lo_txkB/s": random.exponential(1, rows),
            "all_%usr": noisy(5 + load / 60, 0.15),
            "cswch/s": noisy(800 + 3 * load, 0.08),
            "kbmemused": 4e6 + np.cumsum(random.normal(20, 200, rows)),
            "file-nr": np.full(rows, 1024),
            **{f"idle{number}/s": random.gamma(1 + number % 3, 10, rows) for number in range(idle)},
        }
        columns |= {f"{host}:{name}": values for name, values in counters.items()}
    latency = noisy(0.3 + np.mean(delays, axis=0), 0.08)
    values = np.column_stack(list(columns.values())).astype(np.float32)
    return Dataset(tuple(columns), values, np.arange(rows, dtype=float), latency, "latency", "ms")


def part(dataset, start, stop=None):
    rows = slice(start, stop)
    return replace(
        dataset, values=dataset.values[rows], times=dataset.times[rows], labels=dataset.labels[rows]
    )
