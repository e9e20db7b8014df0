"""A deletion that S3 refuses is reported, and tried again."""

import json

import fsspec
import pytest

from clickgate.errors import ClickgateError
from clickgate.storage import disposal
from clickgate.workflows import maintaining

pytestmark = pytest.mark.integration


def test_a_refused_deletion_fails_clean_stays_listed_and_holds_up_no_other(make_workspace, bucket):
    workspace, s3 = make_workspace(stores={"files": f"{bucket}/ads"}), fsspec.filesystem("s3")
    disposal.expect(workspace.ledger, ["old/a-held", "old/b", "old/folder"], "logs")
    for path in ("old/a-held", "old/b", "old/folder/held", "old/folder/other"):
        workspace.files.write(path, b"rows")
    copy = workspace.files.local("old/a-held")
    held = ["arn:aws:s3:::clicks/ads/old/a-held", "arn:aws:s3:::clicks/ads/old/folder/held"]
    denial = {"Effect": "Deny", "Principal": "*", "Action": "s3:DeleteObject", "Resource": held}
    policy = json.dumps({"Version": "2012-10-17", "Statement": [denial]})
    s3.call_s3("put_bucket_policy", Bucket="clicks", Policy=policy)

    with pytest.raises(ClickgateError, match=r"2 of 3 deletions failed.*refused to delete old/a-held"):
        maintaining.clean(workspace)
    assert workspace.files.find("old") == ["old/a-held", "old/folder/held"]
    assert [file.path for file in disposal.due(workspace.storage)] == ["old/a-held", "old/folder"]
    assert not copy.exists()

    s3.call_s3("delete_bucket_policy", Bucket="clicks")
    maintaining.clean(workspace)
    assert (workspace.files.find("old"), disposal.due(workspace.storage)) == ([], [])
