# What runs the fuzz targets, and compiles libFuzzer.
debian g++
[ -x "$TOOLS/fuzz/bin/cargo-fuzz" ] || cargo install -q --locked --root "$TOOLS/fuzz" cargo-fuzz || missing cargo-fuzz
