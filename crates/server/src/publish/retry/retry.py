import random
import time
from http.client import HTTPResponse
from urllib.error import HTTPError
from urllib.request import Request, urlopen


def open_with_retry(request: Request) -> HTTPResponse:
    """Raises the last HTTPError if it gives up."""
    attempt = 1
    while True:
        try:
            response: HTTPResponse = urlopen(request, timeout=60)
            return response
        except HTTPError as error:
            wait = error.headers.get("Retry-After", "")
            if error.code not in (429, 503) or not wait.isdecimal():
                raise
            if attempt == 6 or int(wait) > 300:
                raise
            error.close()
        time.sleep(int(wait) + random.uniform(0, 0.25 * 2**attempt))
        attempt += 1
