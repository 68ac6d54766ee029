"""The certificates that every connection to a platform trusts."""

import functools
import os
import ssl
import sys

import truststore


@functools.cache
def tls_context() -> ssl.SSLContext:
    """Trust the system's certificates, or those that SSL_CERT_FILE and SSL_CERT_DIR name."""
    is_overridden = os.environ.get("SSL_CERT_FILE") or os.environ.get("SSL_CERT_DIR")
    # On Linux, truststore reads OpenSSL's own file again for each connection, which blocks the event loop.
    if is_overridden or (sys.platform != "darwin" and ssl.get_default_verify_paths().cafile):
        return ssl.create_default_context()
    return truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)


def why_unreachable(error: BaseException) -> str:
    """Name a failure to connect. Its own text is left out, because it may quote a URL that is a secret."""
    cause: BaseException | None = error
    while cause is not None:
        if isinstance(cause, ssl.SSLCertVerificationError):
            return "its certificate is not trusted; SSL_CERT_FILE can name the authorities to trust"
        cause = cause.__cause__ or cause.__context__
    return type(error).__name__
