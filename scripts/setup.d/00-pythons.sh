# Every CPython that the reader knows and one that it does not, Modelly where it runs, and the linters.
debian python3 python3-dev
for version in 3.10 3.11 3.12 3.13 3.14 3.15; do conda_env "$version" "python=$version" pip; done
for version in 3.13 3.14; do conda_env "${version}t" "python-freethreading=$version" pip; done
for version in 3.12 3.13 3.14 3.14t 3.15; do pip_into "$version" modelly-abm==1.3.2; done
pip_into 3.13 ruff mypy networkx
