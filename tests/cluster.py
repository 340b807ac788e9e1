"""A Ray instance that keeps to loopback. Run as a script, this is its head, which ends with its standard input."""

import os
import secrets
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

QUIET = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on Linux too: 127.0.0.1, not the address of a route to the outside
    "RAY_AUTH_MODE": "token",
    "RAY_AUTH_TOKEN": secrets.token_hex(),  # or it would write one into the home folder
    "RAY_memory_monitor_refresh_ms": "0",
    "no_proxy": "127.0.0.1",
}


@contextmanager
def running_cluster():
    """Its address. Commands that are started meanwhile inherit the switches."""
    with mock.patch.dict(os.environ, QUIET), tempfile.TemporaryDirectory(prefix="ray") as folder:  # short, for sockets
        import ray

        assert not ray._private.ray_constants.ENABLE_RAY_CLUSTER, "ray was imported before its switches were set"
        paths = os.pathsep.join(filter(None, [str(Path(__file__).parents[1]), os.environ.get("PYTHONPATH")]))
        with subprocess.Popen(
            [sys.executable, "-m", __name__, folder],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            cwd=folder,
            env=os.environ | {"PYTHONPATH": paths},
        ) as head:
            address = head.stdout.readline().strip()
            assert address.startswith("127.0.0.1:")
            try:
                yield address
            finally:
                ray.shutdown()


def _serve(folder):
    import ray

    # Even with the dashboard and usage statistics off, that server asks the cloud's metadata endpoints who they are.
    with mock.patch("ray._private.node.Node.start_api_server"):
        context = ray.init(
            "local",
            num_cpus=2,
            num_gpus=0,
            resources={"TPU": 0},  # looking for one may ask them too
            object_store_memory=80 << 20,
            include_dashboard=False,
            log_to_driver=False,
            _node_ip_address="127.0.0.1",
            _temp_dir=folder,
        )
    print(context.address_info["gcs_address"], flush=True)
    sys.stdin.read()
    ray.shutdown()


if __name__ == "__main__":
    _serve(sys.argv[1])
