"""The host's package index, proxy and certificate settings, for a set-up command."""

import configparser
import os
import re
import sys
from pathlib import Path
from urllib.parse import unquote

from qitos.core.errors import UsageError

PROXIES = tuple(
    spelled(f"{kind}_proxy")
    for kind in ("http", "https", "ftp", "all", "no")
    for spelled in (str.lower, str.upper)
)
_VARIABLES = {
    *PROXIES,
    *("PIP_INDEX_URL", "PIP_EXTRA_INDEX_URL", "PIP_FIND_LINKS", "PIP_NO_INDEX", "PIP_PROXY"),
    *("PIP_CERT", "PIP_TRUSTED_HOST", "PIP_TIMEOUT", "PIP_DEFAULT_TIMEOUT", "PIP_RETRIES"),
    *("UV_DEFAULT_INDEX", "UV_INDEX", "UV_INDEX_URL", "UV_EXTRA_INDEX_URL", "UV_NATIVE_TLS"),
    *("SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "GIT_SSL_CAINFO"),
    *("NODE_EXTRA_CA_CERTS", "NPM_CONFIG_REGISTRY"),
}


def index_variables() -> dict[str, str]:
    """Read from pip's config files and the environment. Only `_VARIABLES` are passed on."""
    given = _pip_settings() | dict(os.environ)
    return {name: " ".join(text.split()) for name, text in given.items() if name in _VARIABLES}


def paths_in(variables: dict[str, str]) -> list[str]:
    """The certificates and folders of packages that they name."""
    words = " ".join(variables.values()).split()
    paths = [unquote(word[7:]) if word.startswith("file://") else word for word in words]
    named = [Path(path) for path in paths if path.startswith("/")]
    # An index on disk links to packages that lie beside it.
    indexes = [path for path in named if path.name == "simple"]
    named += [index.with_name(name) for index in indexes for name in ("files", "packages")]
    return list(map(str, named))


def without_passwords(output: str, variables: dict[str, str]) -> str:
    for login in re.findall(r"://([^\s/]+)@", " ".join(variables.values())):
        output = output.replace(f"{login}@", "****@")
    return output


def _pip_settings() -> dict[str, str]:
    chosen = os.environ.get("PIP_CONFIG_FILE", "")
    if chosen == os.devnull:
        return {}
    user = [
        "~/.pip/pip.conf",
        "~/Library/Application Support/pip/pip.conf",
        f"{os.environ.get('XDG_CONFIG_HOME') or '~/.config'}/pip/pip.conf",
    ]
    files = ["/etc/xdg/pip/pip.conf", "/etc/pip.conf", *([] if os.path.exists(chosen) else user)]
    parser = configparser.RawConfigParser()
    for file in map(os.path.expanduser, [*files, f"{sys.prefix}/pip.conf", chosen]):
        try:
            parser.read(file)
        except (configparser.Error, UnicodeError):
            raise UsageError(f"pip's settings in {file} cannot be read. Fix the file.") from None
    return {
        "PIP_" + key.upper().replace("-", "_"): text
        for section in ("global", "install")
        if parser.has_section(section)
        for key, text in parser.items(section)
    }
