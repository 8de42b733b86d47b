"""A stand-in for Cloud Storage on 127.0.0.1: the part of its JSON API that tlx's libraries use."""

import base64
import hashlib
import http.server
import itertools
import json
import re
import threading
from urllib.parse import parse_qsl, unquote, urlsplit

NAME, _TIME = "bucket", "2027-01-01T00:00:00.000Z"


class Bucket(http.server.ThreadingHTTPServer):
  request_queue_size = 128

  def __init__(self):
    super().__init__(("127.0.0.1", 0), _Handler)
    self.objects, self.downloads, self.lock = {}, [], threading.Lock()
    self.generations, self.uploads, self._counter = {}, {}, itertools.count(1)
    threading.Thread(target=self.serve_forever, daemon=True).start()

  @property
  def url(self):
    return f"http://127.0.0.1:{self.server_port}"

  def variables(self, home):
    """They send every client here, with no credentials and no search for any."""
    address = self.url.removeprefix("http://")
    return {
      "HOME": str(home),
      "CLOUDSDK_CONFIG": str(home),
      "GOOGLE_APPLICATION_CREDENTIALS": "",
      "NO_GCE_CHECK": "true",
      **dict.fromkeys(["GCE_METADATA_HOST", "GCE_METADATA_IP", "GCE_METADATA_ROOT"], address),
      "STORAGE_EMULATOR_HOST": self.url,
      "GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT": "false",
      "GOOGLE_AUTH_TOKEN_FOR_TESTING": "none",
      "TENSORSTORE_GCS_BACKEND": "gcs",
      "TENSORSTORE_GCS_HTTP_URL": self.url,
      "TENSORSTORE_GCS_HTTP_VERSION": "1.1",
    }

  def put(self, name, content):
    self.objects[name], self.generations[name] = content, next(self._counter)
    return self.describe(name)

  def describe(self, name):
    content = self.objects[name]
    return {
      "kind": "storage#object",
      "bucket": NAME,
      "name": name,
      "size": str(len(content)),
      "generation": str(self.generations[name]),
      "md5Hash": base64.b64encode(hashlib.md5(content).digest()).decode(),
      "updated": _TIME,
      "timeCreated": _TIME,
      "mediaLink": f"{self.url}/download/storage/v1/b/{NAME}/o/{name}?alt=media",
    }

  def listing(self, prefix="", delimiter="", **_):
    names = sorted(name for name in self.objects if name.startswith(prefix))
    inner = {name for name in names if delimiter and delimiter in name[len(prefix) :]}
    folders = {prefix + name[len(prefix) :].partition("/")[0] + "/" for name in inner}
    items = [self.describe(name) for name in names if name not in inner]
    return {"kind": "storage#objects", "items": items, "prefixes": sorted(folders)}


class _Handler(http.server.BaseHTTPRequestHandler):
  protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

  def log_message(self, *_):
    pass

  def _serve(self):
    url = urlsplit(self.path)
    body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
    with self.server.lock:
      status, content, headers = (*self._answer(url.path, dict(parse_qsl(url.query)), body), {})[:3]
    if isinstance(content, dict):
      content = json.dumps(content).encode()
      headers = {"Content-Type": "application/json", **headers}
    self.send_response(status)
    for header in {"Content-Length": len(content), **headers}.items():
      self.send_header(*header)
    self.end_headers()
    self.wfile.write(content)

  do_GET = do_POST = do_PUT = do_DELETE = _serve

  def _answer(self, path, query, body):
    bucket = self.server
    if not (match := re.search(rf"/b/{NAME}(/o)?(?:/(.+))?$", path)):
      return _error(404)
    if path.startswith("/upload") and self.command != "DELETE":
      return self._upload(query, body)
    if not match[2]:
      return 200, bucket.listing(**query) if match[1] else {"kind": "storage#bucket", "name": NAME}
    name, *copy = map(unquote, re.split(rf"/rewriteTo/b/{NAME}/o/|/moveTo/o/", match[2]))
    if name not in bucket.objects:
      return _error(404)
    if refusal := self._unmet(name, query):
      return refusal
    if copy:
      made = bucket.put(copy[0], bucket.objects[name])
      if "/moveTo/" in path:
        del bucket.objects[name]
      return 200, {"done": True, "resource": made, **made}
    if self.command == "DELETE":
      del bucket.objects[name]
      return 204, b""
    return self._download(name) if query.get("alt") == "media" else (200, bucket.describe(name))

  def _unmet(self, name, query):
    generation = str(self.server.generations[name] if name in self.server.objects else 0)
    if query.get("ifGenerationMatch", generation) != generation:
      return _error(412)
    return (304, b"") if query.get("ifGenerationNotMatch") == generation else None

  def _download(self, name):
    self.server.downloads.append(name)
    content, headers = (
      self.server.objects[name],
      {"x-goog-generation": self.server.generations[name]},
    )
    if not (wanted := re.fullmatch(r"bytes=(\d*)-(\d*)", self.headers.get("Range", ""))):
      return 200, content, headers
    first = int(wanted[1]) if wanted[1] else len(content) - int(wanted[2])
    part = content[first : int(wanted[2]) + 1 if wanted[1] and wanted[2] else None]
    headers["Content-Range"] = f"bytes {first}-{first + len(part) - 1}/{len(content)}"
    return (206, part, headers) if part else _error(416)

  def _upload(self, query, body):
    uploads = self.server.uploads
    if "upload_id" in query:
      started, content = uploads[query["upload_id"]]
      content += body
      if self.headers.get("Content-Range", "").endswith("/*"):
        return 308, b"", {"Range": f"bytes=0-{len(content) - 1}"}
      query, body = started | query, bytes(content)
    elif query["uploadType"] == "resumable":
      uploads[key := str(len(uploads))] = (json.loads(body) | query, bytearray())
      place = f"{self.server.url}/upload/storage/v1/b/{NAME}/o?upload_id={key}"
      return 200, {}, {"Location": place}
    elif query["uploadType"] == "multipart":
      parts = re.fullmatch(rb"(?s)(--\S+)\n.*?\n\n(.*?)\n\1.*?\n\n(.*)\n\1--", body)
      facts, body = parts[2], parts[3]
      query = json.loads(facts) | query
    return self._unmet(query["name"], query) or (200, self.server.put(query["name"], body))


def _error(status):
  return status, {"error": {"code": status, "message": http.HTTPStatus(status).phrase}}
