"""Runs `uv pip install ARGUMENTS` for the virtual environment whose Python runs this file, which must have pip.

It first installs the pinned uv there. uv does not read pip's settings, so it is given them, unless it has an index of
its own. Otherwise it would go round a company's mirror.
"""

import ast
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

PIP = (sys.executable, "-m", "pip")
UV = Path(sys.executable).with_name("uv")
PINS = Path(__file__).parents[1] / "requirements.txt"

UV_VARIABLES = {
    "index-url": "UV_DEFAULT_INDEX",
    "extra-index-url": "UV_INDEX",
    "find-links": "UV_FIND_LINKS",
    "trusted-host": "UV_INSECURE_HOST",
    "cert": "SSL_CERT_FILE",
    "client-cert": "SSL_CLIENT_CERT",
    "proxy": "ALL_PROXY",
    "keyring-provider": "UV_KEYRING_PROVIDER",
}
"""For each setting of pip, the variable that says the same to uv. An argument would show its password in `ps`."""


def pip_settings() -> dict[str, str]:
    """What `pip install` would use, from pip's files and variables."""
    listing = subprocess.run([*PIP, "config", "list"], stdout=subprocess.PIPE, text=True, check=True).stdout
    return {
        name: ast.literal_eval(value).strip()
        for section in ("global", "install", ":env:")  # A later one wins.
        for name, value in re.findall(rf"(?m)^{section}\.([\w-]+)=(.*)", listing)
    }


def uv_has_index() -> bool:
    """Whether the user has told uv where to find packages."""
    if any(map(os.getenv, ("UV_DEFAULT_INDEX", "UV_INDEX", "UV_INDEX_URL", "UV_EXTRA_INDEX_URL", "UV_FIND_LINKS"))):
        return True
    folders = [
        os.getenv("XDG_CONFIG_HOME") or "~/.config",
        *os.getenv("XDG_CONFIG_DIRS", "/etc/xdg").split(":"),
        "/etc",
    ]
    files = [Path(folder, "uv/uv.toml").expanduser() for folder in folders]
    files += [folder / "uv.toml" for folder in (Path.cwd(), *Path.cwd().parents)]
    if named := os.getenv("UV_CONFIG_FILE"):
        files = [Path(named)]
    names_index = re.compile(r"(?m)^\s*(\[\[index]]|(index|index-url|extra-index-url|find-links|no-index)\s*=)")
    return any(names_index.search(file.read_text()) for file in files if file.is_file())


def uv_settings() -> tuple[list[str], dict[str, str]]:
    """The options and variables with which uv finds the packages that the user would expect."""
    variables = {"UV_SYSTEM_CERTS": "1"}  # A company's own certificate authority is usually among the system's.
    if uv_has_index():
        return [], variables | os.environ
    pip = pip_settings()
    if "find-links" in pip:
        # pip passes over a folder that is not there, and uv stops at one.
        places = (os.path.expanduser(place) for place in pip["find-links"].split())  # noqa: PTH111 (some are URLs)
        pip["find-links"] = ",".join(place for place in places if "://" in place or Path(place).exists())
    if pip.get("keyring-provider") != "subprocess":  # The only one that uv has.
        pip.pop("keyring-provider", None)
    variables |= {variable: " ".join(pip[name].split()) for name, variable in UV_VARIABLES.items() if pip.get(name)}
    variables["UV_INDEX_STRATEGY"] = "unsafe-best-match"  # As pip does, look in every index for the pinned version.
    no_index = pip.get("no-index", "").lower() in ("1", "true", "yes", "on")
    return ["--no-index"] if no_index else [], variables | os.environ


def main(arguments: list[str]) -> None:
    options, variables = uv_settings()

    def install(uv: str | Path, *what: str) -> None:
        subprocess.run([uv, "pip", "install", "--python", sys.executable, *options, *what], env=variables, check=True)

    if not UV.exists():
        pinned = ("--quiet", "--constraint", str(PINS), "uv")
        if users_uv := shutil.which("uv"):  # It may be too old for the rest, but it knows the user's uv settings.
            install(users_uv, *pinned)
        else:
            index = os.getenv("UV_DEFAULT_INDEX") or os.getenv("UV_INDEX_URL")
            for_pip = {**os.environ, "PIP_INDEX_URL": index} if index else None
            subprocess.run([*PIP, "install", "--disable-pip-version-check", *pinned], env=for_pip, check=True)
    install(UV, *arguments)


if __name__ == "__main__":
    try:
        main(sys.argv[1:])
    except subprocess.CalledProcessError as error:
        sys.exit(error.returncode)  # The installer has said why.
