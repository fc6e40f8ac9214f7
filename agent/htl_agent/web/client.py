"""Asking a running agent, as `top` and `check` do."""

import base64
import http.client
import ssl
from contextlib import closing
from pathlib import Path

from htl_agent.core.address import Address
from htl_agent.core.errors import InputError
from htl_agent.core.files import check_small_file
from htl_agent.web.access import read_web_settings
from htl_agent.web.tokens import new_token, vouching

_MAX_ANSWER_BYTES = 32 << 20


class AgentClient:
    def __init__(
        self, address: Address, web_config: Path | None, login: str | None = None, token: str = ""
    ) -> None:
        """`login` is user:password."""
        self.address = address.reachable()
        self._headers = (
            {"Authorization": f"Basic {base64.b64encode(login.encode()).decode()}"} if login else {}
        )
        self._token = token
        self._tls = None
        if tls := web_config and read_web_settings(web_config).tls_server_config:
            check_small_file(tls.cert_file, "cert_file")
            # The agent's own certificate is the one to trust, whatever name it was issued for.
            self._tls = ssl.create_default_context(cafile=tls.cert_file)
            self._tls.verify_flags = ssl.VERIFY_X509_PARTIAL_CHAIN
            self._tls.check_hostname = False

    @property
    def url(self) -> str:
        return f"{'https' if self._tls else 'http'}://{self.address}/"

    def get(self, path: str) -> tuple[int, bytes]:
        """The status and the body. Raises InputError unless an agent answers."""
        try:
            connection = (
                http.client.HTTPSConnection(*self.address, timeout=10, context=self._tls)
                if self._tls
                else http.client.HTTPConnection(*self.address, timeout=10)
            )
            with closing(connection):
                connection.connect()
                with vouching(self._token or new_token(), connection.sock.getpeername()) as proof:
                    connection.request("GET", path, headers=self._headers | proof)
                    response = connection.getresponse()
                body = response.read(_MAX_ANSWER_BYTES)
        except (OSError, UnicodeError, http.client.HTTPException) as error:
            cause = getattr(error, "strerror", None) or error
            raise InputError(f"no agent answers at {self.address}: {cause}") from error
        if response.getheader("Server") != "htl-agent":
            raise InputError(f"what answers at {self.address} is not an htl-agent")
        return response.status, body
