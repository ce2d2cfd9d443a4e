"""boto3's `credential_process` in the worker images: prints one secret from Secret Manager."""

import sys

from google.cloud import secretmanager

if __name__ == "__main__":
    answer = secretmanager.SecretManagerServiceClient().access_secret_version(name=sys.argv[1])
    sys.stdout.buffer.write(answer.payload.data)
