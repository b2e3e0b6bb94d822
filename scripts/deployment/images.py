"""Builds deploy/Dockerfile, and runs its images with a read-only root and no network."""

import json
import os
import signal
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from scripts.common.checking import TIMEOUT_S
from scripts.deployment import bases
from scripts.deployment.bases import BUILDAH
from scripts.deployment.installs import unpacked_archive
from scripts.deployment.tools import (
    DEMO,
    FailedError,
    copy_demo,
    eventually,
    expect,
    expect_seven,
    program,
    run,
)

IMAGE_LIMIT, BINARY_LIMIT = 60e6, 40e6

# Runs a command with only a loopback, as the first process, and with the folder $0 read-only.
ISOLATED = (
    *("unshare", "--net", "--pid", "--mount-proc", "--kill-child", "sh", "-c"),
    'ip link set lo up && mount --bind -o ro "$0" "$0" && exec "$@"',
)


@dataclass(frozen=True)
class Container:
    name: str
    root: Path
    config: Any
    sizes: dict[Path, int]

    def command(self, words: list[str], *flags: str) -> list[str]:
        return [*BUILDAH, "run", "--isolation=chroot", *flags, self.name, "--", *words]


@contextmanager
def built(target: str, scratch: Path, binary: Path | None) -> Iterator[Container]:
    """A container of this target, around the binary's archive or else from source."""
    debian, image = bases.debian(scratch), f"localhost/sampan:{target}"
    flags = [f"--target={target}", f"--tag={image}", f"--build-arg=DEBIAN_IMAGE={debian}"]
    if binary:
        flags += [f"--build-context=binary={unpacked_archive(binary, scratch)}"]
    else:
        flags += [f"--build-arg=RUST_IMAGE={bases.rust(scratch)}"]
    # Only Docker's format has a health check.
    manner = ("--pull-never", "--isolation=chroot", "--format=docker")
    run(*BUILDAH, "bud", *manner, *flags, "--file=deploy/Dockerfile", ".")
    config = json.loads(run(*BUILDAH, "inspect", "--type=image", image))["Docker"]["config"]
    name = run(*BUILDAH, "from", "--pull-never", image)
    try:
        root = Path(run(*BUILDAH, "mount", name))
        files = (path for path in root.rglob("*") if path.is_file() and not path.is_symlink())
        sizes = {path.relative_to(root): path.stat().st_size for path in files}
        yield Container(name, root, config, sizes)
    finally:
        # Only the bases stay in the store. The image's containers go too: the build leaves one.
        run(*BUILDAH, "rmi", "--force", image)
        run(*BUILDAH, "rmi", "--prune")


def add_mount_points(root: Path) -> None:
    """Adds the mount points that a container engine would, before the root becomes read-only."""
    for folder in ("dev", "proc", "run", "sys"):
        (root / folder).mkdir(exist_ok=True)
    for file in ("etc/hostname", "etc/hosts", "etc/resolv.conf", "run/.containerenv"):
        (root / file).touch()


def server_under(pid: int) -> int | None:
    with suppress(OSError):
        if Path(f"/proc/{pid}/comm").read_text() == "sampan\n":
            return pid
        for children in Path(f"/proc/{pid}/task").glob("*/children"):
            for child in children.read_text().split():
                if found := server_under(int(child)):
                    return found
    return None


def serve(container: Container, models: Path, *flags: str, port: int = 8000) -> None:
    """Runs the image's own command, with these flags added."""
    program("ip"), program("curl")
    add_mount_points(container.root)
    words = [*container.config["Entrypoint"], *container.config["Cmd"], *flags]
    options = (f"--volume={models}:/models:ro", "--env=SAMPAN_LOG_LEVEL=error")
    command = [*ISOLATED, str(container.root), *container.command(words, *options)]
    with subprocess.Popen(command) as outer:
        try:
            eventually(lambda: outer.poll() or server_under(outer.pid), "it did not start")
            if not (server := server_under(outer.pid)):
                raise FailedError(f"it exited with {outer.poll()}")
            examine(container, server, port)
            # Afterwards buildah tidies the root, through its own mount of it.
            run(
                "nsenter",
                f"--target={outer.pid}",
                "--mount",
                "mount",
                "-o",
                "remount,bind,rw",
                container.root,
            )
            os.kill(server, signal.SIGTERM)
            expect(outer.wait(TIMEOUT_S) == 0, "it did not stop cleanly")
        finally:
            outer.kill()


def examine(container: Container, server: int, port: int) -> None:
    user = Path(f"/proc/{server}").stat().st_uid
    expect(user != 0, "it runs as root")
    expect(os.statvfs(f"/proc/{server}/root").f_flag & os.ST_RDONLY, "its root is writable")

    in_its_network = (program("nsenter"), f"--target={server}", "--net")
    inside = (*in_its_network, "--pid", "--mount", "--root", "--wd", f"--setuid={user}")
    _, *check = container.config["Healthcheck"]["Test"]
    variables = dict(each.split("=", 1) for each in container.config["Env"])

    def is_healthy() -> bool:
        return subprocess.run([*inside, *check], env=variables, capture_output=True).returncode == 0

    eventually(is_healthy, "its health check does not pass")
    # A server that listened only on 127.0.0.1 would not answer here.
    url = f"http://127.0.0.2:{port}/v2/models/reader/infer"
    expect_seven(run(*in_its_network, "curl", "--noproxy", "*", "-d", f"@{DEMO}/request.json", url))


def cpu(sampan: Path | None, scratch: Path) -> Iterator[str]:
    models = copy_demo(scratch / "models" / "reader").parent
    with built("cpu", scratch, sampan) as container:
        serve(container, models)
        yield "it serves /models and is healthy: not as root, read-only, with no network"
        serve(container, models, "--http", "0.0.0.0:9000", port=9000)
        yield "the health check follows the server's flags"
    total, own = sum(container.sizes.values()), container.sizes[Path("usr/local/bin/sampan")]
    sizes = f"it takes {total / 1e6:.1f} MB, and the binary {own / 1e6:.1f} MB"
    expect(total < IMAGE_LIMIT and own < BINARY_LIMIT, sizes)
    yield sizes


def from_source(_sampan: Path, scratch: Path) -> Iterator[str]:
    return cpu(None, scratch)


def cuda(sampan: Path, scratch: Path) -> Iterator[str]:
    models = copy_demo(scratch / "models" / "reader").parent
    with built("cuda", scratch, sampan) as container:
        libraries = [f"/{path}" for path in container.sizes if path.match("cuda/lib64/*")]
        stems = sorted(Path(path).name.split(".")[0] for path in libraries)
        expect(stems == ["libcublasLt", "libnvrtc", "libnvrtc-builtins"], f"it has {libraries}")
        yield f"it takes {sum(container.sizes.values()) / 1e6:.0f} MB, with NVRTC and cuBLASLt"

        preload = (f"--env=LD_PRELOAD={':'.join(libraries)}", "--env=LD_BIND_NOW=1")
        done = subprocess.run(container.command(["sampan", "-V"], *preload), capture_output=True)
        expect(done.returncode == 0 and not done.stderr, f"they do not load: {done.stderr!r}")
        yield "those load with what the image has"
        serve(container, models, "--device", "auto")
        yield "with no GPU, --device auto serves on the CPU"
