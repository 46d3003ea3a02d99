"""From image files to samples. These modules import Pillow, so are loaded only when used."""
