# Compilers and linkers for the native targets, a real simulation, and the tools whose stacks ours are compared with.
debian g++ gfortran clang lld mold elfutils gdb lammps lammps-examples
# A compiler that works at run time.
pip_into 3.12 numba
