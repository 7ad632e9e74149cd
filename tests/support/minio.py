"""A real MinIO on loopback. `kill()` is kill -9, and `start()` brings it back on the same port and folder."""

import shutil
import signal
import uuid
from contextlib import contextmanager
from pathlib import Path

from tests.support.server import Service, free_port

ABSENT = "MinIO is not on the PATH. Install minio-server from conda-forge."
BUCKET = "evalbook"
# A developer's own, which would send a test elsewhere.
OTHER_SETTINGS = ("AWS_ENDPOINT", "AWS_ENDPOINT_URL_S3", "AWS_SESSION_TOKEN", "AWS_DEFAULT_REGION")

_KEY, _SECRET = "evalbook", "evalbook-secret"


def program():
    return shutil.which("minio")


class Minio(Service):
    def __init__(self, folder):
        self.folder, port = Path(folder), free_port()
        (self.folder / "data" / BUCKET).mkdir(parents=True, exist_ok=True)
        # Whatever uses the store needs all of these: without keys, a client asks its cloud for some.
        self.environment = {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
            "AWS_ACCESS_KEY_ID": _KEY,
            "AWS_SECRET_ACCESS_KEY": _SECRET,
            "AWS_REGION": "us-east-1",
            "EVALBOOK_CHUNKS_CACHE": str(self.folder / "cache"),
        }
        own = {
            "MINIO_ROOT_USER": _KEY,
            "MINIO_ROOT_PASSWORD": _SECRET,
            "MINIO_BROWSER": "off",
            "MINIO_UPDATE": "off",
            "MINIO_CALLHOME_ENABLE": "off",
            "HOME": str(self.folder),
        }
        command = [program(), "server", "--quiet", "--address", f"127.0.0.1:{port}", self.folder / "data"]
        super().__init__(command, port, own, health="/minio/health/cluster")

    def new_url(self):
        """An empty prefix, for `--chunks`."""
        return f"s3://{BUCKET}/{uuid.uuid4().hex}"

    def client(self, url):
        """An obstore store, to look at or change what is under the prefix."""
        from obstore.store import S3Store

        return S3Store.from_url(
            url,
            endpoint=self.url,
            access_key_id=_KEY,
            secret_access_key=_SECRET,
            client_options={"allow_http": True},
        )

    @contextmanager
    def frozen(self):
        """It accepts connections, and answers none."""
        self.process.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self.process.send_signal(signal.SIGCONT)


def objects(client):
    """The paths of the chunks under a prefix, each with the time at which it was written."""
    return {each["path"]: each["last_modified"] for each in client.list("chunks").collect()}
