# The profilers that the benchmarks compare with.
debian linux-perf hpcc
pip_into 3.13 py-spy austin-dist austin-python
[ -x "$TOOLS/inferno/bin/inferno-flamegraph" ] || cargo install -q --root "$TOOLS/inferno" inferno || missing inferno
