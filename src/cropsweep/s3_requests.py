"""Sending one request to S3: wrong settings are refused at once, and an outage is waited out."""

from __future__ import annotations

import logging
import os
import random
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from email.utils import parsedate_to_datetime
from functools import cache
from typing import Any

from cropsweep.errors import InputError, Unavailable

OUTAGE_SECONDS = 300.0
_FIRST_CONTACT_SECONDS = 2.0
_QUIET_SECONDS = 10.0

_KEYS = "Check your AWS credentials: AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE."
_ENDPOINT = "Check AWS_ENDPOINT_URL (or the profile's endpoint_url), the region and the network."
_NO_BUCKET = ("there is no such bucket", "Check the bucket's name and AWS_ENDPOINT_URL, or create it.")
_DENIED = (
    "access was denied",
    f"{_KEYS} They must allow listing, reading and, for OUT, writing and deleting.",
)
_EXPLANATIONS = {
    "NoSuchBucket": _NO_BUCKET,
    "InvalidBucketName": _NO_BUCKET,
    "ParamValidationError": ("that is not a valid bucket and path", "Write it as s3://bucket/folder."),
    "InvalidAccessKeyId": ("the access key is not known", _KEYS),
    "SignatureDoesNotMatch": ("the secret key is wrong", _KEYS),
    "InvalidToken": ("the session token is wrong", _KEYS),
    "ExpiredToken": ("the credentials have expired", "Renew them and run the command again."),
    "NoCredentialsError": ("no credentials were found", _KEYS),
    "PartialCredentialsError": ("the credentials are incomplete", _KEYS),
    "ProfileNotFound": ("the profile does not exist", "Check AWS_PROFILE against ~/.aws/config."),
    "RequestTimeTooSkewed": ("this machine's clock is wrong", "Set it and run the command again."),
    "NotS3": ("the endpoint does not answer as an S3 store does", _ENDPOINT),
    "PreconditionFailed": ("it changed while it was being read", "Run the command again."),
    "AccessDenied": _DENIED,
    "403": _DENIED,
}
_MISSING = ("NoSuchKey", "NoSuchUpload", "404")
_CONFLICT = ("PreconditionFailed", "ConditionalRequestConflict")
_BUSY = ("RequestTimeout", "SlowDown", "Throttling", "408", "429")

# The buckets that have answered, here or in a process that sent this one a Location.
reached: set[str] = set()
_making_client = threading.Lock()


class Refused(InputError):
    """The store answered, and said no."""

    def __init__(self, uri: str, code: str) -> None:
        # Only the code is shown: the libraries' own messages can quote keys, tokens and passwords.
        cause, remedy = _EXPLANATIONS.get(code, (f"the request failed with {code}", f"{_ENDPOINT} {_KEYS}"))
        super().__init__(f"{uri} cannot be used: {cause}. {remedy}")
        self.uri, self.code = uri, code
        self.is_missing, self.is_conflict = code in _MISSING, code in _CONFLICT

    def __reduce__(self) -> tuple[type, tuple[str, str]]:
        return Refused, (self.uri, self.code)


def split(uri: str) -> tuple[str, str]:
    """The bucket and the key."""
    bucket, _, key = uri.removeprefix("s3://").partition("/")
    return bucket, key


def request[T](uri: str, attempt: Callable[[Any], T], quick: bool = False, once: bool = False) -> T:
    """Call `attempt` with a client until it gets through. A quick one waits only seconds for an answer."""
    bucket, key = split(uri)
    if bucket not in reached:
        _first_contact(uri, bucket, key)
    return _repeat(uri, attempt, quick, 0 if once else OUTAGE_SECONDS)


def _first_contact(uri: str, bucket: str, key: str) -> None:
    # A listing says what is wrong, which HEAD cannot, and some servers create a mistyped bucket on PUT.
    def look(client: Any) -> None:
        if not {"Name", "IsTruncated"} & client.list_objects_v2(Bucket=bucket, Prefix=key, MaxKeys=1).keys():
            raise Refused(uri, "NotS3")

    try:
        _repeat(uri, look, True, _FIRST_CONTACT_SECONDS)
    except Unavailable as error:
        raise InputError(
            f"{uri} cannot be used: the store does not answer ({error.__cause__}). {_ENDPOINT}"
        ) from None
    except Refused as error:
        if error.is_missing:
            raise Refused(uri, "NoSuchBucket") from None
        if error.code != "AccessDenied":  # a key may be allowed to read a file and not to list it
            raise
    reached.add(bucket)


def _repeat[T](uri: str, attempt: Callable[[Any], T], quick: bool, patience: float) -> T:
    from botocore.exceptions import BotoCoreError, ClientError
    from botocore.parsers import ResponseParserError
    from urllib3.exceptions import HTTPError

    started, pause = time.monotonic(), 0.1
    while True:
        try:
            return attempt(_client(uri, quick))
        except (BotoCoreError, ClientError, HTTPError, ResponseParserError) as error:
            code, may_pass = _diagnose(error)
        if not may_pass:
            raise Refused(uri, code)
        waited = time.monotonic() - started
        if waited >= patience:
            raise Unavailable(
                f"{uri} could not be reached for {waited:.0f} s ({code}). "
                "Run the command again when the store is back: it resumes where it stopped."
            ) from ConnectionError(code)
        if waited > _QUIET_SECONDS:
            _announce_outage(split(uri)[0], int(time.monotonic() // 60))
        time.sleep(pause * random.SystemRandom().uniform(0.5, 1))
        pause = min(2 * pause, 4.0)


def _diagnose(error: Exception) -> tuple[str, bool]:
    """The error's code, and whether it may pass by itself."""
    from botocore import exceptions as boto

    if isinstance(error, boto.ClientError):
        code = str(error.response.get("Error", {}).get("Code"))
        status = error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 500)
        return code, (status >= 500 and status != 501) or code in _BUSY or str(status) in _BUSY
    lasting = (
        boto.ParamValidationError,
        boto.NoCredentialsError,
        boto.PartialCredentialsError,
        boto.ProfileNotFound,
        boto.ConfigParseError,
        boto.TokenRetrievalError,
        boto.SSOError,
    )
    return type(error).__name__, not isinstance(error, lasting)


@cache
def _announce_outage(bucket: str, minute: int) -> None:
    logging.getLogger("cropsweep").warning("s3://%s is not answering. Still trying.", bucket)


def _client(uri: str, quick: bool) -> Any:
    variables = tuple((name, os.environ[name]) for name in os.environ if name.startswith("AWS_"))
    with _making_client:
        try:
            return _clients(variables, os.getpid())[quick]
        except ValueError:
            raise InputError(
                f"{uri} cannot be used: the endpoint or region is malformed. {_ENDPOINT}"
            ) from None


@cache
def _clients(*settings_and_process: object) -> tuple[Any, Any]:
    """A patient client and a quick one. They renew a role's credentials by themselves."""
    import boto3
    import botocore.session
    from botocore.config import Config
    from botocore.exceptions import NoCredentialsError

    core = botocore.session.get_session()
    core.get_component("response_parser_factory").set_parser_defaults(timestamp_parser=_parse_time)
    session = boto3.Session(botocore_session=core, region_name=os.environ.get("AWS_REGION") or None)
    if session.get_credentials() is None:  # a client would keep that answer for good
        raise NoCredentialsError
    common = Config(
        retries={"total_max_attempts": 1},
        max_pool_connections=64,
        # Many S3-compatible stores reject the newer checksums.
        request_checksum_calculation="when_required",
        response_checksum_validation="when_required",
    )
    patient, quick = Config(connect_timeout=10, read_timeout=60), Config(connect_timeout=3, read_timeout=6)
    return session.client("s3", config=common.merge(patient)), session.client(
        "s3", config=common.merge(quick)
    )


def _parse_time(text: Any) -> datetime:
    """botocore's own parser takes most of the time of a long listing."""
    from botocore.utils import parse_timestamp

    with suppress(ValueError, AttributeError):
        return parsedate_to_datetime(text) if text.endswith("GMT") else datetime.fromisoformat(text)
    return parse_timestamp(text)
