"""Which bands make each date's picture and its spectrum, and which of the two finds the changes."""

from collections.abc import Sequence

from tabcap import SetupError
from tabcap_clients.jobs.land.grid import common_grid, grid_of
from tabcap_clients.jobs.land.open.acquisition import Acquisition
from tabcap_clients.jobs.land.open.bands import Band, choose_picture, choose_spectrum, describe, is_guess, titles
from tabcap_clients.jobs.land.scene import Inputs, Method

COARSE = 5  # metres for each pixel, from which a house is a few pixels and the spectrum tells more than the picture
USUAL_METRES = {"model": 0.5, "spectral": 10}  # taken for images that do not say


class Selection:
    def __init__(self, acquisitions: Sequence[Acquisition], inputs: Inputs) -> None:
        available = [one.bands for one in acquisitions]
        self.pictures = choose_picture(available, inputs.bands, inputs.titles)
        self.spectra = choose_spectrum(available, inputs.titles)
        self.grids = [grid_of(bands[0].dataset) for bands in self.pictures]
        self.resolution = common_grid(self.grids, inputs.titles).ground_resolution()
        self.roles = [band.role for band in self.spectra[0]]
        suits_spectrum = (self.resolution or 0) >= COARSE and len(self.roles) > 3
        self.method: Method = inputs.method or ("spectral" if suits_spectrum else "model")
        self.metres = self.resolution or USUAL_METRES[self.method]
        if self.method == "spectral" and not self.spectra[0]:
            raise SetupError("--method spectral needs bands that all the dates have, and none are known to be alike")

        self.description = " and ".join(dict.fromkeys(map(describe, available, self.pictures)))
        self.picture_titles = " and ".join(dict.fromkeys(map(titles, available, self.pictures)))
        self.spectrum_titles = titles(available[-1], self.spectra[-1])
        self.warnings = [
            f"{name} does not say which of its {len(bands)} bands are red, green and blue; "
            f"using {describe(bands, picture)} (choose with --bands)"
            for name, bands, picture in zip(inputs.titles, available, self.pictures, strict=True)
            if not inputs.bands and is_guess(bands, picture)
        ]

    def is_8_bit(self, interval: int) -> list[bool]:
        """On each of its dates."""
        return [any(map(_is_8_bit, bands)) for bands in self.spectra[interval : interval + 2]]


def _is_8_bit(band: Band) -> bool:
    return band.dataset.dtypes[band.index - 1] == "uint8" and band.scale == 1
