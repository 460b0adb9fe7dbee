# What builds the wheel, and a real Jupyter kernel to run notebooks in.
debian git man-db
conda_env packaging python=3.13 pip
pip_into packaging maturin ziglang modelly-abm==1.3.2 ipykernel nbclient nbformat
