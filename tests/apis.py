"""An HTTP API on loopback."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace
from urllib.parse import parse_qsl, urlsplit


@contextmanager
def serving(answer):
    """`answer` gets the path, the parameters and the headers, and gives a body or a whole reply."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            parts = urlsplit(self.path)
            api.requests.append(params := dict(parse_qsl(parts.query)))
            api.queries.append(parts.query)
            reply = answer(parts.path, params, self.headers)
            status, headers, body = reply if isinstance(reply, tuple) else (200, {}, reply)
            body = (body if isinstance(body, str) else json.dumps(body)).encode()
            self.send_response(status)
            for name, value in {"Content-Length": len(body), **headers}.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        api = SimpleNamespace(url=f"http://127.0.0.1:{server.server_port}", requests=[], queries=[])
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield api
        server.shutdown()


RECORDS = [{"id": n} for n in range(7)]


NUMBERED = {"paging": "page", "page_param": "page", "params": {"page": 1}}
