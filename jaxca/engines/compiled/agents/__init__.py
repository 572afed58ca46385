"""One realization of an agent model as a scalar program, for the compiler."""
