# The real collectors of what the daemon serves, and the checker of its systemd units. Prometheus comes from
# conda-forge, since Debian's package would start a service.
debian gdb golang-go systemd util-linux
conda_env prometheus prometheus
