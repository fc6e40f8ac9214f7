"""Which agents to read: those in the config, in Prometheus's `file_sd` files, or from elsewhere."""

import glob
import re
from collections.abc import Callable, Iterable
from pathlib import Path

import msgspec
import yaml

from htl_agent.core.address import DEFAULT_PORT
from htl_agent.core.errors import InputError
from htl_agent.core.files import Stamp, stamp
from htl_agent.core.settings import read_settings
from htl_agent.sources.fleet.settings import AgentUrl, FleetSettings

# Gives the agents' URLs. It is called every few seconds on a thread of its own, and may block.
# After an InputError its last URLs stay.
Discovery = Callable[[], Iterable[str]]


class _Group(msgspec.Struct):
    targets: list[str] | None = None
    labels: dict[str, object] | None = None


def discoveries(settings: FleetSettings) -> list[Discovery]:
    files = [AgentFiles(pattern, settings.uses_tls) for pattern in settings.agent_files]
    return [lambda: settings.agents, *files]


class AgentFiles:
    """The files that match one pattern. A broken one keeps its last agents, as in Prometheus."""

    def __init__(self, pattern: Path, uses_tls: bool) -> None:
        self._pattern = pattern
        self._uses_tls = uses_tls
        self._read: dict[Path, tuple[Stamp, list[str]]] = {}

    def __call__(self) -> list[str]:
        name = self._pattern.name
        paths = sorted(self._pattern.parent.glob(name)) if glob.has_magic(name) else [self._pattern]
        self._read = {path: self._read.get(path, (None, [])) for path in paths}
        problem = None
        for path, (before, _) in self._read.items():
            if (now := stamp(path)) is None or now != before:
                try:
                    self._read[path] = now, self._urls(path)
                except InputError as error:
                    problem = problem or str(error)
        urls = [url for _, urls in self._read.values() for url in urls]
        if problem:
            raise PartlyDiscovered(problem, urls)
        return urls

    def _urls(self, path: Path) -> list[str]:
        text = read_settings(path)
        try:
            is_yaml = path.suffix.lower() in (".yml", ".yaml")
            tree = yaml.load(text, yaml.SafeLoader) if is_yaml else msgspec.json.decode(text)
            groups = msgspec.convert(tree or [], list[_Group])
        except msgspec.ValidationError as error:
            raise InputError(f"{path}: not a list of groups with `targets`: {error}") from None
        except (ValueError, yaml.YAMLError, RecursionError) as error:
            cause = " ".join(str(getattr(error, "problem", None) or error).split())[:200]
            raise InputError(
                f"{path}: not valid {'YAML' if is_yaml else 'JSON'}: {cause}"
            ) from None
        return [self._url(path, it, group) for group in groups for it in group.targets or ()]

    def _url(self, path: Path, target: str, group: _Group) -> str:
        # A file must not be able to send the password in the clear.
        scheme = "https" if self._uses_tls else (group.labels or {}).get("__scheme__", "http")
        port = "" if re.search(r":\d+$", target) else f":{DEFAULT_PORT}"
        try:
            return str(AgentUrl.parse(f"{scheme}://{target}{port}"))
        except ValueError:
            shown = target.rpartition("@")[2][:80]
            raise InputError(f"{path}: the target {shown!r} is not HOST:PORT") from None


class PartlyDiscovered(InputError):
    """Something is wrong, and these URLs hold all the same."""

    def __init__(self, problem: str, urls: list[str]) -> None:
        super().__init__(problem)
        self.urls = urls
