"""How much memory a run may use."""

from pathlib import Path

from jaxca.errors import NotSupportedError


def available_bytes() -> int:
    """Free host memory, within the limit of any container or batch job."""
    import psutil

    limits = [psutil.virtual_memory().available]
    membership = Path("/proc/self/cgroup")
    for line in membership.read_text().splitlines() if membership.exists() else []:
        group = Path(line.split(":", 2)[2].lstrip("/"))
        for folder in (group, *group.parents):
            for file in (folder / "memory.max", "memory" / folder / "memory.limit_in_bytes"):
                path = "/sys/fs/cgroup" / file
                if path.exists() and (text := path.read_text().strip()).isdigit():
                    limits.append(int(text))
    return min(limits)


def require(needed: int, what: str, advice: str, available: int | None = None) -> None:
    """Refuse `what` if it needs more bytes than there are."""
    available = available_bytes() if available is None else available
    if needed > available:
        raise NotSupportedError(
            f"{what} would need {needed / 1e9:,.1f} GB of memory, but {available / 1e9:,.1f} GB "
            f"is free. {advice}"
        )
