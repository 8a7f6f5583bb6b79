"""Keystone's WSGI application. Arguments: HOST PORT. Reads OS_KEYSTONE_CONFIG_DIR."""

import sys
from wsgiref import simple_server

from keystone.server import wsgi

host, port = sys.argv[1:]
del sys.argv[1:]
application = wsgi.initialize_public_application()
simple_server.make_server(host, int(port), application).serve_forever()
