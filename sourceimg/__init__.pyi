from .head.template import template_forward as template_forward
from .head.template import template_subjects_dir as template_subjects_dir
from .inverse.dipole_scan import scan_dipoles as scan_dipoles
from .inverse.hbm import fit_hbm as fit_hbm
from .inverse.methods import localize as localize
from .inverse.posterior import Posterior as Posterior
from .inverse.source import Source as Source
from .inverse.storage import read_posterior as read_posterior
