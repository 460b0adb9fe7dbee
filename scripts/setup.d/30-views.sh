# The real readers of the formats that we export.
debian chromium golang-go graphviz valgrind
conda_env readers python=3.13 pip 'nodejs>=24'
pip_into readers gprof2dot jsonschema
npm_into_readers() { PATH="$TOOLS/readers/bin:$PATH" npm install --silent --global --ignore-scripts --prefix "$TOOLS/readers" "$@"; }
once readers npm_into_readers speedscope@1.25.0 @firefox-devtools/profiler-cli@0.10.0 || missing speedscope and profiler-cli
