"""LocalStack runs this once it is ready: two instances, and three free volumes in their zone."""

import boto3
from localstack.config import internal_service_url

ZONE = "us-east-1a"

ec2 = boto3.client(
    "ec2",
    endpoint_url=internal_service_url(),
    region_name="us-east-1",
    aws_access_key_id="test",
    aws_secret_access_key="test",
)


def tags(resource, name):
    pairs = {"Name": name, "attachsvc:group": "sample"}
    listed = [{"Key": key, "Value": value} for key, value in pairs.items()]
    return [{"ResourceType": resource, "Tags": listed}]


linux = ec2.describe_images(Filters=[{"Name": "name", "Values": ["amzn2-ami-hvm-*"]}])
image = linux["Images"][0]["ImageId"]

for name in ("db-1", "db-2"):
    reply = ec2.run_instances(
        ImageId=image,
        InstanceType="m5.large",
        MinCount=1,
        MaxCount=1,
        Placement={"AvailabilityZone": ZONE},
        TagSpecifications=tags("instance", name),
    )
    print("seeded", reply["Instances"][0]["InstanceId"], name, flush=True)

for name in ("pg-data", "pg-wal", "scratch"):
    reply = ec2.create_volume(
        AvailabilityZone=ZONE, Size=100, VolumeType="gp3", TagSpecifications=tags("volume", name)
    )
    print("seeded", reply["VolumeId"], name, flush=True)
