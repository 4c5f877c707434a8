"""Starting TensorBoard and asking it for data."""

import json
import re
import subprocess
import sys
import urllib.parse
import urllib.request
from contextlib import contextmanager


@contextmanager
def serving(*arguments):
    command = [sys.executable, *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as process:
        try:
            urls = (
                found[0] for line in process.stdout if (found := re.search(r"http://127.0.0.1:\d+", line))
            )
            yield process, next(urls)
        finally:
            process.kill()


def fetch(url, path, body=None, **query):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    content = body and json.dumps(body).encode()
    address = f"{url}/data/{path}?{urllib.parse.urlencode(query)}"
    request = urllib.request.Request(address, content, {"Content-Type": "application/json"})
    with opener.open(request, timeout=20) as reply:
        return json.load(reply) if "json" in reply.headers["Content-Type"] else reply.read()
