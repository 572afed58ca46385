"""Fit one outbreak with its lattice model, the mean field and the pair approximation."""

from pathlib import Path

import xarray as xr
from matplotlib.figure import Figure

import jaxca
from experiments.fit_sir import BOUNDS, TRUTH, epidemic, outbreaks
from experiments.harness import Row, fitted_row, main
from jaxca.reporting import plotting


def run(quick: bool, folder: Path) -> tuple[list[Row], Figure]:
    side = 16 if quick else 64
    data = outbreaks(side, 1, seed=1)
    guess = epidemic(side, infection=2.0, recovery=3.0)
    fits = {"mean field": jaxca.calibrate(jaxca.mean_field(guess), data, BOUNDS, seed=2)}
    # Each fit compiles for several seconds. The quick form of fit_sir has that of the lattice.
    if not quick:
        fits = {
            "lattice": jaxca.calibrate(guess, data, BOUNDS, "thinning", seed=2),
            **fits,
            "pairs": jaxca.calibrate(jaxca.mean_field(guess, pairs=True), data, BOUNDS, seed=2),
        }

    rows = []
    for label, fit in fits.items():
        print(fit, end="\n\n")
        rows += [fitted_row(fit, name, value, f", {label}") for name, value in TRUTH.items()]
    for label in list(fits)[1:]:
        for name in TRUTH:
            ratio = float(fits[label].values[name] / fits["lattice"].values[name])
            rows.append(Row(f"{name}, {label} over lattice", 1, ratio))
    return rows, drawn(data, fits)


def drawn(data: xr.Dataset, fits: dict[str, jaxca.Calibration]) -> Figure:
    figure = Figure((10, 3.2), layout="constrained")
    panels = figure.subplots(1, 3)
    for state, axes in enumerate(panels):
        axes.plot(data["time"], data["counts"][0, :, state], "o", color="grey", label="outbreak")
        axes.set(xlabel="time", ylabel=data["state_name"].values[state])
    for number, (label, fit) in enumerate(fits.items()):
        for axes, curve in zip(panels, fit.curves["fit"].T, strict=True):
            axes.plot(curve["time"], curve, label=label, **plotting.line_style(number))
    panels[0].legend()
    return figure


if __name__ == "__main__":
    main(run, "fit_mean_field")
