# Compilers, linkers and debug-file tools for each kind of debug information, and the symbolizers to compare with.
debian iproute2 gcc g++ gfortran clang binutils lld mold llvm elfutils dwz xz-utils debuginfod libc6-dbg
