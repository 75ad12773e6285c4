"""A stand-in for the Hugging Face Hub, with paged listings and expiring links to another server."""

import json
import re
from pathlib import Path
from urllib.parse import quote

from web_servers import Reply, Server, file_reply

REPOSITORY = "some-org/some-model"
PAGE_SIZE = 2


def json_reply(value, **headers):
    return Reply(200, json.dumps(value).encode(), headers)


class Hub:
    def __init__(self):
        self.folders, self.refs, self.token = {}, {}, None
        self.links, self.uses_of_a_link = [], 1000
        self.site, self.storage = Server(self.answer), Server(self.answer_link)

    def push(self, folder, ref="main"):
        commit = f"{len(self.folders) + 1:040x}"
        self.folders[commit], self.refs[ref] = Path(folder).resolve(), commit
        return commit

    def answer(self, request):
        if self.token and request.headers["authorization"] != f"Bearer {self.token}":
            return Reply(401)
        if asked := re.fullmatch(f"/api/models/{REPOSITORY}/revision/(.+)", request.path):
            commit = self.refs.get(asked[1], asked[1])
            return (
                json_reply({"sha": commit})
                if commit in self.folders
                else Reply(404, b"", {"x-error-code": "RevisionNotFound"})
            )
        if asked := re.fullmatch(f"/api/models/{REPOSITORY}/tree/(\\w+)", request.path):
            return self.page(self.folders[asked[1]], int(request.query.get("cursor", 0)), request.path)
        if asked := re.fullmatch(f"/{REPOSITORY}/resolve/(\\w+)/(.+)", request.path):
            if asked[2].endswith(".json"):
                return Reply(307, b"", {"location": f"/api/resolve-cache/{asked[1]}/{quote(asked[2])}"})
            self.links.append([self.folders[asked[1]] / asked[2], self.uses_of_a_link])
            link = f"{self.storage.url}/blob?link={len(self.links) - 1}&Signature=secret-signature"
            return Reply(302, b"", {"location": link})
        if asked := re.fullmatch(r"/api/resolve-cache/(\w+)/(.+)", request.path):
            return file_reply(request, self.folders[asked[1]] / asked[2])
        return Reply(404, b"", {"x-error-code": "RepoNotFound"})

    def page(self, folder, cursor, path):
        entries = [
            {
                "type": "file" if entry.is_file() else "directory",
                "path": str(entry.relative_to(folder)),
                "size": entry.stat().st_size,
            }
            for entry in sorted(folder.rglob("*"))
        ]
        end = cursor + PAGE_SIZE
        link = (
            {"link": f'<{self.site.url}{path}?recursive=true&cursor={end}>; rel="next"'}
            if end < len(entries)
            else {}
        )
        return json_reply(entries[cursor:end], **link)

    def answer_link(self, request):
        link = self.links[int(request.query["link"])]
        link[1] -= 1
        return file_reply(request, link[0]) if link[1] >= 0 else Reply(403, b"Request has expired")
