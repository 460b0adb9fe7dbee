# Mesa, in its present form, before its steps were events, and with the schedulers of 2.4; and what `modelly experiment` stores its results with.
conda_env mesa3 python=3.13 pip
pip_into mesa3 mesa==3.5.1 networkx
conda_env mesa33 python=3.12 pip
pip_into mesa33 mesa==3.3.1 networkx
conda_env mesa2 python=3.11 pip
pip_into mesa2 networkx numpy pandas tqdm
pip_into mesa2 --no-deps mesa==2.4.0
pip_into 3.14 pyarrow
