"""Connecting to each provider's object store through `pyarrow.fs`, and explaining its failures."""

import errno
import os
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from datetime import timedelta
from functools import lru_cache
from threading import Lock
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from tokenloom.support.errors import StorageError

S3_RETRIES = 7  # of each request. The waits double from 50 ms, and come to about 3 seconds
_PATIENCE_SECONDS = 30
_PREFIXES = ("AWS_", "AZURE_", "GOOGLE_", "STORAGE_EMULATOR_")  # of the variables that count
_CONNECTING = Lock()

# Arrow raises plain OSError for a store and for a damaged file alike, so its words must tell.
_FROM_STORE = re.compile(r"AWS Error|google::cloud::Status|Azure Error")
_REFUSED = re.compile(
    r"ACCESS_DENIED|ACCESS_KEY|SIGNATURE|Token|PERMISSION_DENIED|UNAUTHENTICATED"
    r"|Authenticat|Authoriz|HTTP status 40[13]"
)
_ELSEWHERE = re.compile(r"HTTP status 301|PermanentRedirect|AuthorizationHeaderMalformed")
_CODE = re.compile(
    r"(?:AWS Error |google::cloud::Status\(|Azure Error: \[)(\w+(?: \(HTTP[^)]*\))?)"
)

Environment = Mapping[str, str]


def _s3(bucket: str, env: Environment) -> Any:
    from pyarrow import fs

    endpoint = _first(env, "AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL")
    region = _first(env, "AWS_REGION", "AWS_DEFAULT_REGION")
    return fs.S3FileSystem(
        endpoint_override=endpoint,
        # Only Amazon's own buckets are looked up at Amazon.
        region=region or (None if endpoint else fs.resolve_s3_region(bucket)),
        connect_timeout=5,
        request_timeout=_PATIENCE_SECONDS,
        retry_strategy=fs.AwsDefaultS3RetryStrategy(S3_RETRIES),
    )


def _google(bucket: str, env: Environment) -> Any:
    from pyarrow import fs

    options: dict[str, Any] = {}
    if emulator := env.get("STORAGE_EMULATOR_HOST"):
        url = urlsplit(emulator if "://" in emulator else f"http://{emulator}")
        options = {"anonymous": True, "scheme": url.scheme, "endpoint_override": url.netloc}
    # By default it would try for a quarter of an hour.
    return fs.GcsFileSystem(retry_time_limit=timedelta(seconds=_PATIENCE_SECONDS), **options)


def _azure(container: str, env: Environment) -> Any:
    from pyarrow import fs

    pairs = env.get("AZURE_STORAGE_CONNECTION_STRING", "").split(";")
    env = {**env, **{name.strip(): value for name, _, value in (p.partition("=") for p in pairs)}}
    account = _first(env, "AccountName", "AZURE_STORAGE_ACCOUNT", "AZURE_STORAGE_ACCOUNT_NAME")
    if not account:
        raise StorageError(f"az://{container} needs its account. Set AZURE_STORAGE_ACCOUNT.")
    options = {}
    if key := _first(env, "AccountKey", "AZURE_STORAGE_KEY", "AZURE_STORAGE_ACCOUNT_KEY"):
        options["account_key"] = key
    elif token := _first(env, "SharedAccessSignature", "AZURE_STORAGE_SAS_TOKEN"):
        options["sas_token"] = f"?{token.removeprefix('?')}"
    # Arrow puts the account before a host that starts with a dot, and otherwise after it.
    suffix = env.get("EndpointSuffix", "core.windows.net")
    url = urlsplit(env.get("BlobEndpoint") or f"https://{account}.blob.{suffix}")
    host = url.netloc.removeprefix(account) if url.netloc.startswith(f"{account}.") else url.netloc
    return fs.AzureFileSystem(
        account,
        blob_storage_scheme=url.scheme,
        blob_storage_authority=host,
        dfs_storage_scheme=url.scheme,
        dfs_storage_authority=host.replace(".blob.", ".dfs."),
        **options,
    )


def _first(env: Environment, *names: str) -> str | None:
    return next(filter(None, map(env.get, names)), None)


class _Provider(NamedTuple):
    connect: Callable[[str, Environment], Any]
    variables: str  # the main ones, for messages


SCHEMES = {
    "s3": _Provider(_s3, "AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY, AWS_PROFILE, AWS_ENDPOINT_URL"),
    "gs": _Provider(_google, "GOOGLE_APPLICATION_CREDENTIALS"),
    "az": _Provider(_azure, "AZURE_STORAGE_ACCOUNT, AZURE_STORAGE_KEY, AZURE_STORAGE_SAS_TOKEN"),
}


def connect(scheme: str, bucket: str) -> Any:
    """Give a bucket's Arrow file system. It is reused until the provider's variables change."""
    variables = tuple((name, os.environ[name]) for name in os.environ if name.startswith(_PREFIXES))
    with _CONNECTING:
        return _connect(scheme, bucket, variables)


@lru_cache(maxsize=32)
def _connect(scheme: str, bucket: str, variables: tuple[tuple[str, str], ...]) -> Any:
    from pyarrow import fs

    try:
        store = SCHEMES[scheme].connect(bucket, dict(variables))
    except OSError as error:
        if f"Bucket '{bucket}' not found" in str(error):  # while its region was looked up
            raise _no_bucket(scheme, bucket) from None
        raise
    try:
        # Otherwise a misspelt bucket would seem to be an empty one.
        if store.get_file_info(bucket).type == fs.FileType.NotFound:
            raise _no_bucket(scheme, bucket)
    except OSError as error:
        if not _REFUSED.search(str(error)):  # the right to one folder is enough
            raise
    return store


def _no_bucket(scheme: str, bucket: str) -> StorageError:
    return StorageError(
        f"The bucket {scheme}://{bucket} does not exist. Check its name, and the endpoint or "
        "account that the environment names."
    )


@contextmanager
def explaining_failures(path: object, scheme: str, others_too: bool = True) -> Iterator[None]:
    """Turn a store's failure into a StorageError, and an absent object into FileNotFoundError.

    The provider's own text is dropped, all but its code, since it may quote a key or a signed URL.
    Without `others_too`, an error that does not name a provider passes as it is.
    """
    from pyarrow import ArrowException

    try:
        yield
    except (OSError, ArrowException) as error:
        text = str(error)
        if not (others_too or _FROM_STORE.search(text)):
            raise
        if isinstance(error, FileNotFoundError):
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), str(path)) from None
        # The names of the bucket and the object come first, and must not be taken for a cause.
        said = text[found.start() :] if (found := _FROM_STORE.search(text)) else text
        code = f" ({found[1]})" if (found := _CODE.match(said)) else ""
        variables = SCHEMES[scheme].variables
        if _ELSEWHERE.search(said):
            cause = "the bucket is in another region. Set AWS_REGION to its own, or unset it"
        elif _REFUSED.search(said):
            cause = (
                f"the store refused access{code}. Check that your credentials are current, and "
                f"may list and read it. They come from variables such as {variables}"
            )
        else:
            cause = (
                f"the store could not be reached, or did not answer in full{code}. Check the "
                f"network and the variables such as {variables}, and run again"
            )
        raise StorageError(f"{path} cannot be read: {cause}.") from None
