"""The work behind `autotune`: spaces, search, timing, stored results and reports."""
