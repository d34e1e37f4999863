"""Benchmarks, each run as `python -m ferrogemm.bench.NAME`. All need a GPU, and all but `startup` need PyTorch."""
