# The profilers that the benchmarks compare with, and what their targets need.
debian linux-perf hpcc
pip_into 3.13 py-spy geopandas
# Its own wheels need a newer glibc than Debian 12 has.
conda_env austin austin
[ -x "$TOOLS/inferno/bin/inferno-flamegraph" ] || cargo install -q --root "$TOOLS/inferno" inferno || missing inferno
