"""A Hub on the loopback interface, with the routes and replies that huggingface_hub's source expects."""

import base64
import hashlib
import json
import re
from dataclasses import dataclass, field
from fnmatch import fnmatch
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

import yaml

TOKEN = "hf_madeUpForTheTests"
_REPO = r"(?P<name>[^/]+/[^/]+)"


def is_large(path):
    return path.endswith((".safetensors", ".bin"))


def sha256(content):
    return hashlib.sha256(content).hexdigest()


def git_id(content):
    return hashlib.sha1(b"blob %d\0%b" % (len(content), content)).hexdigest()


def file_id(path, content):
    return sha256(content) if is_large(path) else git_id(content)


class Missing(Exception):
    """Its argument is the Hub's error code."""


@dataclass
class Repo:
    private: bool
    refs: dict = field(default_factory=lambda: {"main": "0" * 40})
    commits: dict = field(default_factory=lambda: {"0" * 40: {}})

    def commit_id(self, revision="main"):
        commit_id = self.refs.get(revision, revision)
        if commit_id not in self.commits:
            raise Missing("RevisionNotFound")
        return commit_id

    def files(self, revision="main"):
        return self.commits[self.commit_id(revision)]


class Hub(ThreadingHTTPServer):
    """The server, with the state that the tests set and inspect."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.repos = {}
        self.objects = {}  # Large files are kept here by their SHA-256.
        self.requests = []  # Each request adds the name of its route.
        self.faults = {}  # A route that is named here answers with that status, or closes the connection for "drop".
        self.damages = None  # A file of this name arrives changed.


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    routes = {
        "create": "POST /api/repos/create",
        "validate": "POST /api/validate-yaml",
        "preupload": f"POST /api/models/{_REPO}/preupload/(?P<revision>.+)",
        "commit": f"POST /api/models/{_REPO}/commit/(?P<revision>.+)",
        "branch": f"POST /api/models/{_REPO}/branch/(?P<revision>.+)",
        "batch": f"POST /{_REPO}.git/info/lfs/objects/batch",
        "xet": f"GET /api/models/{_REPO}/xet-write-token/(?P<revision>.+)",  # only for its faults
        "store": "PUT /storage/(?P<oid>.+)",
        "tree": f"GET /api/models/{_REPO}/tree/(?P<revision>[^/]+)(?:/(?P<path>.+))?",
        "info": f"GET /api/models/{_REPO}(?:/revision/(?P<revision>.+))?",
        "resolve": f"(?:GET|HEAD) /{_REPO}/resolve/(?P<revision>[^/]+)/(?P<path>.+)",
    }

    def serve(self):
        self.hub = self.server
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        request = f"{self.command} {urlsplit(self.path).path}"
        route = next((name for name, pattern in self.routes.items() if re.fullmatch(pattern, request)), None)
        self.hub.requests.append(route)
        if route is None:
            return self.reply({"error": "No such route"}, 404)
        if self.hub.faults.get(route) == "drop":
            self.close_connection = True
            return None
        if route in self.hub.faults:
            return self.reply({"error": "Refused"}, self.hub.faults[route])
        if self.command == "POST" and route != "validate" and self.headers["Authorization"] != f"Bearer {TOKEN}":
            return self.reply({"error": "Invalid credentials in Authorization header"}, 401)
        parts = re.fullmatch(self.routes[route], request).groupdict()
        try:
            if "name" in parts and parts["name"] not in self.hub.repos:
                raise Missing("RepoNotFound")
            return getattr(self, route)(**{name: unquote(value) for name, value in parts.items() if value})
        except Missing as missing:
            return self.reply({"error": "Not found"}, 404, {"X-Error-Code": str(missing)})

    do_GET = do_HEAD = do_POST = do_PUT = serve

    def log_message(self, *args):
        pass

    def reply(self, content, status=200, headers=None):
        content = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response(status)
        for name, value in {"Content-Length": len(content), **(headers or {})}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(content)

    def create(self):
        asked = json.loads(self.body)
        name = f"{asked['organization']}/{asked['name']}"
        status = 409 if name in self.hub.repos else 200
        self.hub.repos.setdefault(name, Repo(private=asked.get("private") or asked.get("visibility") == "private"))
        self.reply({"url": f"{self.hub.url}/{name}"}, status)

    def validate(self):
        metadata = re.match(r"---\n(.*?)\n---", json.loads(self.body)["content"], re.DOTALL)
        if metadata and not isinstance(yaml.safe_load(metadata[1]), dict):
            return self.reply({"errors": [{"message": "The metadata is no mapping"}]}, 400)
        return self.reply({})

    def preupload(self, name, revision):
        present = self.hub.repos[name].files(revision)
        asked = json.loads(self.body)
        ignored = (asked.get("gitIgnore") or present.get(".gitignore", b"").decode()).split()

        def describe(path):
            return {
                "path": path,
                "uploadMode": "lfs" if is_large(path) else "regular",
                "shouldIgnore": any(fnmatch(path, pattern) for pattern in ignored),
                "oid": file_id(path, present[path]) if path in present else None,
            }

        self.reply({"files": [describe(file["path"]) for file in asked["files"]]})

    def batch(self, name):
        objects = json.loads(self.body)["objects"]
        for new in (item for item in objects if item["oid"] not in self.hub.objects):
            new["actions"] = {"upload": {"href": f"{self.hub.url}/storage/{new['oid']}"}}
        self.reply({"transfer": "xet" if "xet" in self.hub.faults else "basic", "objects": objects})

    def store(self, oid):
        self.hub.objects[oid] = self.body
        self.reply({})

    def commit(self, name, revision):
        repo = self.hub.repos[name]
        files = dict(repo.files(revision))
        for line in map(json.loads, self.body.splitlines()):
            value = line["value"]
            if line["key"] == "file":
                files[value["path"]] = base64.b64decode(value["content"])
            elif line["key"] == "lfsFile":
                files[value["path"]] = self.hub.objects[value["oid"]]
            elif line["key"] == "deletedFile":
                del files[value["path"]]
        if self.hub.damages:
            files[self.hub.damages] += b"?"
        oid = git_id(repr((len(repo.commits), files)).encode())
        repo.commits[oid] = files
        is_pull = "create_pr" in parse_qs(urlsplit(self.path).query)
        repo.refs["refs/pr/1" if is_pull else revision] = oid
        answer = {"commitOid": oid, "commitUrl": f"{self.hub.url}/{name}/commit/{oid}"}
        if is_pull:
            answer["pullRequestUrl"] = f"{self.hub.url}/{name}/discussions/1"
        self.reply(answer)

    def branch(self, name, revision):
        refs = self.hub.repos[name].refs
        status = 409 if revision in refs else 200
        refs.setdefault(revision, refs["main"])
        self.reply({}, status)

    def tree(self, name, revision, path=None):
        if path:  # no test lists a folder
            raise Missing("EntryNotFound")
        is_recursive = "recursive=true" in self.path.lower()
        listing = []
        for file, content in self.hub.repos[name].files(revision).items():
            if "/" in file and not is_recursive:
                continue
            lfs = {"oid": sha256(content), "size": len(content), "pointerSize": 130} if is_large(file) else None
            oid = git_id(b"a pointer" if lfs else content)
            listing.append({"type": "file", "path": file, "size": len(content), "oid": oid, "lfs": lfs})
        self.reply(listing)

    def info(self, name, revision="main"):
        repo = self.hub.repos[name]
        siblings = [{"rfilename": path} for path in repo.files(revision)]
        self.reply({"id": name, "sha": repo.commit_id(revision), "private": repo.private, "siblings": siblings})

    def resolve(self, name, revision, path):
        repo = self.hub.repos[name]
        content = repo.files(revision).get(path)
        if content is None:
            raise Missing("EntryNotFound")
        etag = file_id(path, content)
        self.reply(content, headers={"X-Repo-Commit": repo.commit_id(revision), "ETag": f'"{etag}"'})
