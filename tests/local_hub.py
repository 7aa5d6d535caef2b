"""A stand-in for the Hugging Face hub on loopback, with the routes that its own client calls."""

import base64
import contextlib
import hashlib
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

import yaml

TOKEN = "hf_made_up_for_the_tests"
_REPO = r"([\w.-]+/[\w.-]+?)"


class Hub:
    def __init__(self):
        self.url = ""
        self.private = {}  # by repository
        self.files = {}  # by repository and branch
        self.large = {}  # by SHA-256
        self.routes = {
            "POST /api/repos/create": self.create,
            "POST /api/validate-yaml": self.validate,
            f"POST /api/models/{_REPO}/branch/(.+)": self.branch,
            f"POST /api/models/{_REPO}/preupload/.+": self.preupload,
            f"POST /{_REPO}.git/info/lfs/objects/batch": self.batch,
            "PUT /large/(.+)": self.put,
            f"POST /api/models/{_REPO}/commit/(.+)": self.commit,
            f"GET /api/models/{_REPO}/tree/.+": self.tree,
            f"GET /api/models/{_REPO}(?:/revision/.+)?": self.info,
            f"(?:GET|HEAD) /{_REPO}/resolve/[^/]+/(.+)": self.file,
        }

    def create(self, body):
        asked = json.loads(body)
        repo = f"{asked['organization'] or 'me'}/{asked['name']}"
        self.private.setdefault(repo, asked.get("visibility") == "private")
        self.files.setdefault((repo, "main"), {})
        return {"url": f"{self.url}/{repo}"}

    def validate(self, body):
        assert yaml.safe_load(json.loads(body)["content"].split("---")[1])["library_name"]
        return {}

    def branch(self, _, repo, name):
        self.files.setdefault((repo, name), dict(self.files[repo, "main"]))
        return {}

    def preupload(self, body, repo):
        paths = [item["path"] for item in json.loads(body)["files"]]
        modes = {path: "lfs" if path.endswith(".safetensors") else "regular" for path in paths}
        return {
            "files": [{"path": p, "uploadMode": modes[p], "shouldIgnore": False} for p in paths]
        }

    def batch(self, body, repo):
        objects = json.loads(body)["objects"]
        for item in objects:
            item["actions"] = {"upload": {"href": f"{self.url}/large/{item['oid']}"}}
        return {"objects": objects}

    def put(self, body, oid):
        assert hashlib.sha256(body).hexdigest() == oid
        self.large[oid] = body
        return {}

    def commit(self, body, repo, branch):
        files = self.files[repo, branch]
        for line in map(json.loads, body.splitlines()):
            kind, value = line["key"], line["value"]
            if kind == "file":
                files[value["path"]] = base64.b64decode(value["content"])
            elif kind == "lfsFile":
                files[value["path"]] = self.large[value["oid"]]
            elif kind == "deletedFile":
                del files[value["path"]]
        return {"commitUrl": f"{self.url}/{repo}/commit/{self.sha}", "commitOid": self.sha}

    def tree(self, _, repo):
        return [
            {"type": "file", "path": name, "size": len(data), "oid": hashlib.sha1(data).hexdigest()}
            for name, data in self.files[repo, "main"].items()
        ]

    def info(self, _, repo):
        siblings = [{"rfilename": name} for name in self.files[repo, "main"]]
        return {"id": repo, "sha": self.sha, "private": self.private[repo], "siblings": siblings}

    def file(self, _, repo, name):
        return self.files[repo, "main"][name]

    @property
    def sha(self):
        return hashlib.sha1(repr(self.files).encode()).hexdigest()

    def answer(self, method, path, body, authorization):
        if method == "POST" and authorization != f"Bearer {TOKEN}":
            return 401, {"error": "Invalid username or password."}
        for pattern, route in self.routes.items():
            if match := re.fullmatch(pattern, f"{method} {path}"):
                with contextlib.suppress(KeyError):
                    return 200, route(body, *match.groups())
        return 404, {"error": "Not found"}


@contextlib.contextmanager
def local_hub(monkeypatch, cache):
    """Points this process's hub client at a stand-in, with a made-up login and an empty cache."""
    from huggingface_hub import constants

    hub = Hub()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            body = self.rfile.read(int(self.headers["Content-Length"] or 0))
            path = unquote(urlsplit(self.path).path)
            status, reply = hub.answer(self.command, path, body, self.headers["Authorization"])
            data = reply if isinstance(reply, bytes) else json.dumps(reply).encode()
            self.send_response(status)
            self.send_header("Content-Length", str(len(data)))
            self.send_header("ETag", hashlib.sha1(data).hexdigest())
            self.send_header("X-Repo-Commit", hub.sha)
            self.end_headers()
            self.wfile.write(b"" if self.command == "HEAD" else data)

        do_HEAD = do_POST = do_PUT = do_GET

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        hub.url = f"http://127.0.0.1:{server.server_port}"
        template = hub.url + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(constants, "ENDPOINT", hub.url)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(cache))
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_XET", True)
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setenv("HF_TOKEN", TOKEN)
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield hub
        finally:
            server.shutdown()
