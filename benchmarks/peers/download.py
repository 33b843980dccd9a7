"""Download an object as the AWS CLI does, in parallel parts: s3://BUCKET/KEY FILE"""

import sys

import boto3

bucket, _, key = sys.argv[1].removeprefix("s3://").partition("/")
boto3.client("s3").download_file(bucket, key, sys.argv[2])
