"""deploy/iam-policy.json, under moto's IAM enforcement.

moto checks the policy's grammar, and each call's signature and action. It evaluates no tag
condition for EC2 and asks KMS nothing, so those parts of the policy are only read here.
"""

import json
import time
from pathlib import Path

import boto3
import pytest
from botocore.exceptions import ClientError
from moto.core import enable_iam_authentication
from moto.iam.models import iam_backends

from attachsvc.demo import fake_ec2
from tests.support.service_thread import ServiceThread
from tests.support.sts import ACCOUNT

POLICY = (Path(__file__).parents[2] / "deploy/iam-policy.json").read_text()


def keys_of_a_user_with(*policies):
    iam, name = iam_backends[ACCOUNT]["aws"], f"attachsvc-{time.time_ns()}"
    iam.create_user("us-east-1", name)
    for number, policy in enumerate(policies):
        iam.put_user_policy(name, f"attachsvc-{number}", policy)
    key = iam.create_access_key(name)
    return {"aws_access_key_id": key.access_key_id, "aws_secret_access_key": key.secret_access_key}


@pytest.mark.xdist_group("emulators.test_emulators")  # that worker has loaded moto
@pytest.mark.slow
def test_the_service_works_under_it_and_its_keys_can_do_no_more(tmp_path, quick_polling):
    keys = keys_of_a_user_with(POLICY)
    with fake_ec2() as url:
        ec2 = boto3.Session(**keys).client("ec2", endpoint_url=url)
        image = ec2.describe_images(Owners=["amazon"])["Images"][0]["ImageId"]
        launched = ec2.run_instances(ImageId=image, InstanceType="m5.large", MinCount=1, MaxCount=1)
        [seen] = launched["Instances"]
        instance, zone = seen["InstanceId"], seen["Placement"]["AvailabilityZone"]
        volume = ec2.create_volume(AvailabilityZone=zone, Size=1)["VolumeId"]
        tags = [{"Key": "attachsvc:group", "Value": "db"}]
        ec2.create_tags(Resources=[instance, volume], Tags=tags)
        service = ServiceThread(url, tmp_path, settle_time=0.1, reconcile_interval=600)
        service.env |= {name.upper(): value for name, value in keys.items()}

        with enable_iam_authentication(), service:
            assert service.client.attach(volume, instance).state == "attached"
            # Only DescribeInstanceTypes tells that this is a Nitro instance.
            assert service.client.attachment(volume, instance).by_id_path
            assert service.client.detach(volume, instance).state == "detached"
            for call in [
                lambda: ec2.create_tags(Resources=[volume], Tags=tags),
                lambda: ec2.delete_volume(VolumeId=volume),
                lambda: ec2.create_snapshot(VolumeId=volume),
                lambda: ec2.stop_instances(InstanceIds=[instance]),
            ]:
                with pytest.raises(ClientError, match="not authorized"):
                    call()


@pytest.mark.slow
def test_with_the_policy_for_volumes_every_job_works(tmp_path, quick_polling):
    """moto judges every EC2 call as one on `*`, so test_volumes_policy.py has the scopes."""
    whole = (Path(__file__).parents[2] / "deploy/iam-policy-volumes.json").read_text()
    keys_of_a_user_with(whole)  # which checks its grammar
    actions = [action for each in json.loads(whole)["Statement"] for action in each["Action"]]
    unscoped = {"Effect": "Allow", "Action": actions, "Resource": "*"}
    keys = keys_of_a_user_with(POLICY, json.dumps(json.loads(whole) | {"Statement": [unscoped]}))
    with fake_ec2() as url:
        ec2 = boto3.Session(**keys).client("ec2", endpoint_url=url)
        image = ec2.describe_images(Owners=["amazon"])["Images"][0]["ImageId"]
        launched = ec2.run_instances(ImageId=image, InstanceType="m5.large", MinCount=1, MaxCount=1)
        service = ServiceThread(url, tmp_path, settle_time=0.1, reconcile_interval=600)
        service.env |= {name.upper(): value for name, value in keys.items()}

        with enable_iam_authentication(), service:
            said = service.run_here("selftest", launched["Instances"][0]["InstanceId"], "--create")
            assert said.endswith("The selftest passed.")
            with pytest.raises(ClientError, match="not authorized"):
                ec2.delete_tags(Resources=[image])


def test_every_action_that_changes_something_has_its_condition():
    conditions = {
        action: statement.get("Condition")
        for statement in json.loads(POLICY)["Statement"]
        for action in statement["Action"]
        if not action.startswith("ec2:Describe")
    }
    tagged = {"Null": {"aws:ResourceTag/attachsvc:group": "false"}}
    assert conditions.pop("kms:CreateGrant")["Bool"] == {"kms:GrantIsForAWSResource": "true"}
    assert conditions == {"ec2:AttachVolume": tagged, "ec2:DetachVolume": tagged}
