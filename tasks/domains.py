"""BigCodeBench's seven domains. A task is in those of its libraries; any other is General."""

from collections.abc import Iterable

_LIBRARIES = {
    "Computation": """
        cmath cv2 decimal gensim geopandas keras math nltk numpy pandas scipy shapely sklearn
        statistics statsmodels sympy tensorflow textblob
    """,
    "Cryptography": """
        Crypto base64 binascii blake3 codecs cryptography hashlib hmac rsa secrets
    """,
    "Network": """
        bs4 cgi django email flask flask_login flask_mail flask_restful flask_wtf ftplib geopy
        html http ipaddress lxml mechanize pyquery python_http_client requests sendgrid smtplib
        socket ssl urllib werkzeug wikipedia wtforms xml xmltodict
    """,
    "System": """
        chardet configparser csv ctypes docx errno fnmatch getpass glob gzip importlib io json
        logging multiprocessing openpyxl os pathlib pickle pkgutil platform psutil select shlex
        shutil signal soundfile sqlite3 struct subprocess sys tarfile threading xlwt yaml
        zipfile zlib
    """,
    "Time": """
        calendar datetime dateutil holidays pytz time
    """,
    "Visualization": """
        PIL folium librosa matplotlib mpl_toolkits pytesseract seaborn skimage turtle wordcloud
    """,
}
_DOMAINS = {
    library: domain for domain, libraries in _LIBRARIES.items() for library in libraries.split()
}


def domains_of(libraries: Iterable[str]) -> tuple[str, ...]:
    """The domains of a task that uses these libraries."""
    return tuple(sorted({_DOMAINS.get(library, "General") for library in libraries}))
