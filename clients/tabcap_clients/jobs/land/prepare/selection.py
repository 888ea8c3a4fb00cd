"""Which bands make each date's picture and its spectrum, and which of the two finds the changes."""

from collections.abc import Sequence

from tabcap import SetupError
from tabcap_clients.jobs.land.grid import common_grid, grid_of
from tabcap_clients.jobs.land.open.acquisition import Acquisition
from tabcap_clients.jobs.land.open.bands import choose_picture, choose_spectrum, describe, is_guess, titles
from tabcap_clients.jobs.land.scene import Inputs, Method

COARSE = 5  # metres for each pixel, from which a house is a few pixels and the spectrum tells more than the picture
USUAL_METRES = 0.5  # taken for images that do not say


class Selection:
    def __init__(self, acquisitions: Sequence[Acquisition], inputs: Inputs) -> None:
        available = [one.bands for one in acquisitions]
        self.pictures = choose_picture(available, inputs.bands, inputs.names)
        self.spectra = choose_spectrum(available, inputs.names)
        self.grids = [grid_of(bands[0].dataset) for bands in self.pictures]
        self.resolution = common_grid(self.grids, inputs.names).ground_resolution()
        self.metres = self.resolution or USUAL_METRES

        suits_spectrum = self.metres >= COARSE and len(self.spectra[0]) > 3
        self.method: Method = inputs.method or ("spectral" if suits_spectrum else "model")
        if self.method == "spectral" and not self.spectra[0]:
            raise SetupError("--method spectral needs bands that all the dates have, and none are known to be alike")

        self.description = " and ".join(dict.fromkeys(map(describe, available, self.pictures)))
        self.picture_titles = " and ".join(dict.fromkeys(map(titles, available, self.pictures)))
        self.spectrum_titles = titles(available[-1], self.spectra[-1])
        self.warnings = [
            f"{name} does not say which of its {len(bands)} bands are red, green and blue; "
            f"using {describe(bands, picture)} (choose with --bands)"
            for name, bands, picture in zip(inputs.names, available, self.pictures, strict=True)
            if not inputs.bands and is_guess(bands, picture)
        ]
