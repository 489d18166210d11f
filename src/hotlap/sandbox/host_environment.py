"""Chooses the variables that a job gets from the user: what the host needs to work, no more."""

import fnmatch
import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from urllib.parse import unquote

_KEPT = re.compile(
    r"""PATH | HOME | USER | LOGNAME | SHELL | TMPDIR | TZ | LANG | LANGUAGE | LC_\w+
      | XDG_(CACHE|CONFIG|DATA|STATE)_HOME
      | (HTTPS?|FTP|ALL|NO)_PROXY
      | \w*(SSL_CERT|CA_BUNDLE|CA_CERTS|CAINFO|SSL_ROOTS)\w*
      | (PIP|UV|CONDA|MAMBA|NPM_CONFIG|POETRY|COREPACK)_\w*
        (INDEX|REGISTRY|CHANNEL|MIRROR|FIND_LINKS|_HOST|CERT|CAFILE|TLS|TIMEOUT|RETRIES|CONFIG_FILE
        |CACHE_DIR|OFFLINE|PROXY)\w*
      | (PIP|UV)_(CERT|TIMEOUT|CONSTRAINT|DISABLE_PIP_VERSION_CHECK|PYTHON_INSTALL_DIR)
      | GO(PROXY|SUMDB|ROOT|FLAGS) | (CARGO|RUSTUP|JAVA|TORCH)_HOME | PYENV_ROOT | NVM_DIR
      | HF_\w+ | (TRANSFORMERS|MODELSCOPE)_\w+ | CCACHE_DIR | GIT_CONFIG_GLOBAL
      | (LD|DYLD|DYLD_FALLBACK)_LIBRARY_PATH | LIBRARY_PATH | CPATH | DEVELOPER_DIR | SDKROOT
      | (CUDA|CUDNN|NVIDIA|NVPL|NCCL|ROCM|ROCR|HIP|HSA|TPU|PJRT|XLA|HABANA|ONEAPI|OPENBLAS)_\w+
      | DOCKER_(HOST|CONTEXT|TLS_VERIFY|CERT_PATH)""",
    re.VERBOSE,  # Names are put in upper case, since a pattern that ignores it is slow to compile.
)
_CREDENTIAL = re.compile(r"TOKEN|SECRET|PASSW|CREDENTIAL|AUTH|USERNAME|_KEY|KEY_")
_URL_PASSWORD = re.compile(r"://[^/\s:@]*:([^/\s@]+)@")


def host_environment(
    user: Mapping[str, str], also: Iterable[str] = (), working_tree: Path | None = None
) -> dict[str, str]:
    """`also` holds the user's own patterns of names to keep."""
    kept = (name for name in user if _KEPT.fullmatch(name.upper()))
    env = {name: user[name] for name in kept if not _CREDENTIAL.search(name.upper())}
    env["PATH"] = _without_own_environments(user, working_tree)
    env.setdefault("HOME", str(Path.home()))
    env.setdefault("LANG", "C.UTF-8")
    return env | {name: user[name] for pattern in also for name in fnmatch.filter(user, pattern)}


def passwords_in(env: Mapping[str, str]) -> list[str]:
    """Proxy and index addresses may carry passwords, which the logs must not."""
    found = [password for value in env.values() for password in _URL_PASSWORD.findall(value)]
    return found + [unquote(password) for password in found]


def credentials_in(env: Mapping[str, str]) -> list[str]:
    """The values of those that are named like a token or key, as `pass-env` may let through."""
    return [value for name, value in env.items() if _CREDENTIAL.search(name)]


def _without_own_environments(user: Mapping[str, str], working_tree: Path | None) -> str:
    """What the user installed to work on a project would hide a requirement that it lacks."""
    active = [user.get("VIRTUAL_ENV")]
    if user.get("CONDA_DEFAULT_ENV", "base") != "base":
        active.append(user.get("CONDA_PREFIX"))
    dropped = {os.path.join(os.path.normpath(prefix), "bin") for prefix in active if prefix}
    folders = user.get("PATH", os.defpath).split(os.pathsep)
    kept = (one for one in folders if one and os.path.normpath(one) not in dropped)
    return os.pathsep.join(one for one in kept if not _is_environment_in(working_tree, one))


def _is_environment_in(working_tree: Path | None, folder: str) -> bool:
    """One that lies elsewhere and is not active may be the machine's Python, as in an image."""
    if not any(os.path.exists(f"{folder}/../{name}") for name in ("pyvenv.cfg", "conda-meta")):
        return False
    return any(above.resolve() == working_tree for above in Path(folder).parents)
