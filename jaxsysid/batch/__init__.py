"""One fit for each of many data sets, on every core and device."""
