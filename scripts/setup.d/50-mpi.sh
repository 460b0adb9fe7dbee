# Real MPIs, a real MPI program, the reference readers of OTF2, and a tracer to compare with.
debian openmpi-bin libopenmpi-dev gfortran g++ lammps lammps-examples otf2-tools eztrace
# MPICH stands apart, so that the `mpicc` on the path stays Open MPI's. Its wheel has the MPI-5 ABI
# library but no Fortran, which conda-forge's build has; 4.2 is a release whose modules gfortran 12 reads.
conda_env mpi python=3.13 pip
pip_into mpi mpich mpi4py otf2 modelly-abm==1.3.2 mesa networkx
conda_env mpich 'mpich=4.2'
