"""Enough of the Hub's HTTP API, on loopback, for the real client to upload and download."""

import base64
import hashlib
import json
import re
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlparse

TOKEN, USER = "hf_standin", "learner"
REPO = r"(?P<repo>[^/]+/[^/]+)"


@dataclass
class Repo:
    private: bool
    gated: bool = False
    commits: dict = field(default_factory=dict)  # sha to {path: bytes}, oldest first

    def commit(self, files):
        tree = {name: content for name, content in (self.files | files).items() if content is not None}
        sha = hashlib.sha1(repr((len(self.commits), tree)).encode()).hexdigest()
        self.commits[sha] = tree
        return sha

    @property
    def head(self):
        return next(reversed(self.commits), "0" * 40)

    @property
    def files(self):
        return self.commits.get(self.head, {})


class StandInHub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.reset()
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def reset(self):
        self.repos, self.blobs, self.fail_commits, self.role = {}, {}, False, "write"
        self.scopes, self.requests = [], []


class Handler(BaseHTTPRequestHandler):
    def handle_any(self):
        self.body = self.rfile.read(int(self.headers.get("Content-Length") or 0))
        self.logged_in = self.headers.get("Authorization") == f"Bearer {TOKEN}"
        path = unquote(urlparse(self.path).path)
        self.server.requests.append(path)
        for pattern, action in (
            (r"/api/whoami-v2", self.whoami),
            (r"/api/repos/create", self.create),
            (r"/api/validate-yaml", lambda: self.reply({})),
            (r"/blobs/(?P<oid>\w+)", self.store_blob),
            (rf"/{REPO}\.git/info/lfs/objects/batch", self.lfs_batch),
            (rf"/api/models/{REPO}/preupload/.+", self.preupload),
            (rf"/api/models/{REPO}/commit/.+", self.commit),
            (rf"/api/(?:models|datasets)/{REPO}/tree/(?P<revision>[^/]+)/?(?P<folder>.*)", self.tree),
            (rf"/api/(?:models|datasets)/{REPO}/paths-info/(?P<revision>[^/]+)", self.paths_info),
            (rf"/api/(?:models|datasets)/{REPO}(?:/revision/(?P<revision>.+))?", self.info),
            (rf"(?:/datasets)?/{REPO}/resolve/(?P<revision>[^/]+)/(?P<name>.+)", self.resolve),
        ):
            if match := re.fullmatch(pattern, path):
                arguments = match.groupdict()
                if "repo" in arguments:
                    self.repo_id = arguments.pop("repo")
                    self.repo = self.server.repos.get(self.repo_id)
                    if self.repo is None or (self.repo.private and not self.logged_in):
                        return self.refuse(404, "RepoNotFound")
                    revision = arguments.pop("revision", None)
                    self.sha = self.repo.head if revision in (None, "main") else revision
                    self.files = self.repo.commits.get(self.sha, {})
                return action(**arguments)
        self.refuse(404, "NotFound")

    do_GET = do_HEAD = do_POST = do_PUT = handle_any

    def log_message(self, *_):
        pass

    def reply(self, content, status=200, **headers):
        content = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response(status)
        for name, value in {"Content-Length": len(content), **headers}.items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(content)

    def refuse(self, status, code, **headers):
        self.reply({"error": code}, status, X_Error_Code=code, **headers)

    def whoami(self):
        if not self.logged_in:
            return self.refuse(401, "Unauthorized")
        token = {"role": self.server.role, "fineGrained": {"scoped": self.server.scopes}}
        self.reply({"name": USER, "orgs": [], "auth": {"accessToken": token}})

    def create(self):
        if not self.logged_in:
            return self.refuse(401, "Unauthorized")
        request = json.loads(self.body)
        repo_id = f"{request.get('organization') or USER}/{request['name']}"
        status = 409 if repo_id in self.server.repos else 200
        private = bool(request.get("private")) or request.get("visibility") == "private"
        self.server.repos.setdefault(repo_id, Repo(private))
        self.reply({"url": f"{self.server.url}/{repo_id}"}, status)

    def preupload(self):
        def mode(path):
            return "lfs" if path.endswith(".safetensors") else "regular"

        paths = [file["path"] for file in json.loads(self.body)["files"]]
        self.reply({"files": [{"path": path, "uploadMode": mode(path), "shouldIgnore": False} for path in paths]})

    def lfs_batch(self):
        objects = json.loads(self.body)["objects"]
        for item in objects:
            item["actions"] = {"upload": {"href": f"{self.server.url}/blobs/{item['oid']}"}}
        self.reply({"transfer": "basic", "objects": objects})

    def store_blob(self, oid):
        self.server.blobs[oid] = self.body
        self.reply({})

    def commit(self):
        if self.server.fail_commits:
            return self.refuse(403, "StorageQuotaExceeded")
        files = {}
        for line in map(json.loads, self.body.splitlines()):
            if line["key"] == "file":
                files[line["value"]["path"]] = base64.b64decode(line["value"]["content"])
            elif line["key"] == "lfsFile":
                files[line["value"]["path"]] = self.server.blobs[line["value"]["oid"]]
            elif line["key"] == "deletedFile":
                files[line["value"]["path"]] = None
        sha = self.repo.commit(files)
        self.reply({"commitOid": sha, "commitUrl": f"{self.server.url}/{self.repo_id}/commit/{sha}"})

    def entries(self):
        return [
            {"type": "file", "path": name, "size": len(content), "oid": hashlib.sha1(content).hexdigest()}
            for name, content in self.files.items()
        ]

    def tree(self, folder):
        if folder:
            return self.refuse(404, "EntryNotFound")
        self.reply(self.entries())

    def paths_info(self):
        wanted = parse_qs(self.body.decode()).get("paths", [])
        self.reply([entry for entry in self.entries() if entry["path"] in wanted])

    def info(self):
        siblings = [{"rfilename": name} for name in self.files]
        self.reply({"id": self.repo_id, "sha": self.sha, "private": self.repo.private, "siblings": siblings})

    def resolve(self, name):
        if self.repo.gated:
            return self.refuse(403, "GatedRepo")
        if name not in self.files:
            return self.refuse(404, "EntryNotFound", X_Repo_Commit=self.sha)
        content, status = self.files[name], 200
        if wanted := re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", "")):
            content, status = content[int(wanted[1]) : int(wanted[2]) + 1], 206
        self.reply(content, status, ETag=f'"{hashlib.sha1(self.files[name]).hexdigest()}"', X_Repo_Commit=self.sha)
