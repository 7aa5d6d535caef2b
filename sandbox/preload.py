"""Chooses what a worker imports ahead.

Forking costs more the more is loaded, so a task gets the least that serves.
"""

from collections.abc import Collection

from .runtime import Runtime

_STANDARD = """unittest.mock collections itertools functools re math random string datetime json csv
    shutil tempfile pathlib typing subprocess statistics heapq bisect hashlib base64 glob logging
    doctest zipfile"""
_NUMPY = "numpy numpy.testing"
_PANDAS = f"{_NUMPY} pandas pytz dateutil.parser"
_PLOTS = f"{_PANDAS} matplotlib.pyplot"
_MODELS = """scipy.stats scipy.optimize scipy.spatial scipy.fftpack sklearn.cluster sklearn.datasets
    sklearn.decomposition sklearn.feature_extraction.text sklearn.linear_model sklearn.metrics
    sklearn.model_selection sklearn.preprocessing"""
_SCIENCE = f"{_PLOTS} {_MODELS} scipy.signal seaborn sklearn.ensemble sklearn.impute"
_WEB = """requests bs4 lxml.html urllib.request http.server smtplib sqlite3 psutil
    cryptography.fernet PIL.Image"""
# From the cheapest to the dearest, because the first that serves is taken.
_GROUPS = [
    "",
    "pytest",
    _NUMPY,
    _WEB,
    f"{_NUMPY} pytest",
    _PANDAS,
    f"{_PANDAS} {_WEB} faker openpyxl flask",
    _PLOTS,
    f"{_PANDAS} {_MODELS}",
    _SCIENCE,
    f"{_SCIENCE} {_WEB} faker cv2 nltk nltk.corpus statsmodels.api statsmodels.tsa.arima.model",
]
_PROFILES = [(*_STANDARD.split(), *group.split()) for group in _GROUPS]
_PACKAGES = [{name.partition(".")[0] for name in profile} for profile in _PROFILES]


def choose(imports: Collection[str], runtime: Runtime) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The smallest profile that covers most of a task's libraries, and those that it leaves out."""
    libraries = [
        name for name in imports if name.partition(".")[0] in runtime.installed and "__" not in name
    ]
    packages = {name.partition(".")[0] for name in libraries}
    best = max(range(len(_PROFILES)), key=lambda index: len(packages & _PACKAGES[index]))
    left_out = [name for name in libraries if name.partition(".")[0] not in _PACKAGES[best]]
    return _PROFILES[best], tuple(sorted(left_out))
