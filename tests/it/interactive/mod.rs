//! `top` in a terminal and the page in a browser.
