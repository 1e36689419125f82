"""Print constraints.txt: the installed version of each package that `make install` brings."""

from importlib import metadata

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

MARKER = 'sys_platform == "linux" and python_version >= "3.14"'
CHOSEN_BY_TORCH = ("cuda-", "nvidia-", "triton")

needed: set[tuple[str, str]] = set()
waiting = {("mmps", "toolbox"), ("mmps", "dev")}
while waiting:
    name, extra = waiting.pop()
    needed.add((name, extra))
    for each in map(Requirement, metadata.requires(name) or []):
        if not each.marker or each.marker.evaluate({"extra": extra}):
            waiting |= {(canonicalize_name(each.name), e) for e in {"", *each.extras}} - needed

versions = {name: metadata.version(name).partition("+")[0] for name, _ in needed if name != "mmps"}
versions["opencv-python-headless"] = versions["opencv-python"]
print(
    "# The versions that the tests ran on, which `make` installs. `make constraints` writes this."
)
print("# On older Pythons and other systems some do not exist, so setup.cfg's ranges apply there.")
for name, version in sorted(versions.items()):
    if not name.startswith(CHOSEN_BY_TORCH):
        print(f"{name}=={version}; {MARKER}")
