"""The real service in front of moto and in front of LocalStack."""

import os
from urllib.parse import urlsplit

import boto3
import pytest

from attachsvc.demo import fake_ec2
from attachsvc.settings import is_loopback
from tests.support.service_thread import ServiceThread


@pytest.fixture(scope="module", autouse=True)
def _in_real_time(quick_polling):
    pass


@pytest.fixture(scope="module")
def moto():
    with fake_ec2() as url:
        yield url


@pytest.fixture(scope="module")
def localstack():
    url = os.environ.get("TEST_LOCALSTACK_URL")
    if not url:
        pytest.skip("needs LocalStack: run localstack/start.sh, and set TEST_LOCALSTACK_URL")
    assert is_loopback(urlsplit(url).hostname or ""), "TEST_LOCALSTACK_URL must be on loopback"
    return url


@pytest.fixture(scope="module", params=["moto", pytest.param("localstack", marks=pytest.mark.slow)])
def endpoint(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="module")
def client(endpoint, tmp_path_factory):
    folder = tmp_path_factory.mktemp("emulator")
    settings = {"settle_time": 0.2, "reconcile_interval": 600, "attach_timeout": 30}
    with ServiceThread(endpoint, folder, **settings) as service:
        yield service.client


@pytest.fixture(scope="module")
def cloud(endpoint):
    return Cloud(endpoint)


class Cloud:
    """The emulator itself, behind the service's back."""

    def __init__(self, endpoint):
        self.ec2 = boto3.Session().client("ec2", endpoint_url=endpoint)
        linux = self.ec2.describe_images(Filters=[{"Name": "name", "Values": ["amzn2-ami-hvm-*"]}])
        self._image = linux["Images"][0]["ImageId"]

    def add_instance(self):
        reply = self.ec2.run_instances(
            ImageId=self._image,
            InstanceType="m5.large",
            MinCount=1,
            MaxCount=1,
            Placement={"AvailabilityZone": "us-east-1a"},
        )
        return reply["Instances"][0]["InstanceId"]

    def add_volume(self, zone="us-east-1a", **tags):
        volume = self.ec2.create_volume(AvailabilityZone=zone, Size=1)["VolumeId"]
        for key, value in tags.items():
            self.ec2.create_tags(Resources=[volume], Tags=[{"Key": key, "Value": value}])
        return volume

    def holders(self, volume):
        [seen] = self.ec2.describe_volumes(VolumeIds=[volume])["Volumes"]
        return {each["InstanceId"]: each["Device"] for each in seen.get("Attachments", [])}

    def volumes(self, instance):
        """By device, the root included."""
        [seen] = self.ec2.describe_instances(InstanceIds=[instance])["Reservations"][0]["Instances"]
        return {each["DeviceName"]: each["Ebs"]["VolumeId"] for each in seen["BlockDeviceMappings"]}
