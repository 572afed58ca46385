"""Arrays in, arrays out: random bits, halos, bit planes and exact executors."""
