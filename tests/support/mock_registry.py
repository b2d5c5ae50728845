"""A few lines of HTTP in a registry's place, for the answers that a real one will not give."""

import json
import threading
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class MockRegistry:
    """Serves `schemas` by id, or else `answer`, a status and a body. It notes each request."""

    def __init__(self, tls=None):
        self.schemas, self.answer, self.requests = {}, None, []
        self.answering = threading.Event()
        self.answering.set()
        mock = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                mock.requests.append(self)
                mock.answering.wait()
                status, body = mock.answer or mock._schema(self.path.rpartition("/")[2])
                self.send_response(status)
                self.end_headers()
                self.wfile.write(body.encode())

            def do_POST(self):
                self.rfile.read(int(self.headers["Content-Length"]))
                self.do_GET()

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self._server.handle_error = lambda *_: None
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        # A process keeps schemas by the registry's address, and ports come again.
        place = f"127.0.0.1:{self._server.server_port}/{uuid.uuid4().hex}"
        self.url = f"{'https' if tls else 'http'}://{place}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.answering.set()
        self._server.shutdown()
        self._server.server_close()

    def add(self, schema, kind="AVRO", references=()):
        text = schema if isinstance(schema, str) else json.dumps(schema)
        schema_id = len(self.schemas) + 1
        self.schemas[str(schema_id)] = {
            "schema": text,
            "schemaType": kind,
            "references": references,
        }
        return schema_id

    def _schema(self, name):
        if name in self.schemas:
            return 200, json.dumps(self.schemas[name])
        return 404, '{"error_code": 40403, "message": "Schema not found"}'
