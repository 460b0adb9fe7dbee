# A terminal to drive `top` in, and a browser for the HTML report.
debian tmux chromium fonts-dejavu-core
