from .figures.waveforms import plot_waveforms as plot_waveforms
from .plots import plot_alignment as plot_alignment
from .plots import plot_estimate as plot_estimate
from .plots import plot_methods as plot_methods
from .plots import save_nifti as save_nifti
from .scene.base import Scene as Scene
