"""A stand-in for a model's server, on loopback."""

import contextlib
import http.server
import json
import threading


@contextlib.contextmanager
def json_server(respond):
    """Gives its URL. `respond(path, body)` gives the status and the body of each response."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def answer(self):
            body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}")
            status, response = respond(self.path, body)
            self.send_response(status)
            self.end_headers()
            self.wfile.write(json.dumps(response).encode())

        do_GET = do_POST = answer

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
