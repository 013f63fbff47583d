"""Replies in the XML of EC2's Query protocol. Each version of a thing is rendered once."""

import math
import time
from xml.sax.saxutils import escape

from tests.support.ec2sim.things import STATE_CODES

_HEAD = '<?xml version="1.0" encoding="UTF-8"?>\n'
_XMLNS = "http://ec2.amazonaws.com/doc/2016-11-15/"
_STATUS = {
    "AuthFailure": 401,
    "UnauthorizedOperation": 403,
    "DryRunOperation": 412,
    "InternalError": 500,
    "InsufficientVolumeCapacity": 500,
    "RequestLimitExceeded": 503,
    "Unavailable": 503,
}
_OWNER = "<ownerId>123456789012</ownerId>"
TRUE = (b"<return>true</return>",)
_LAUNCHED = "2024-01-01T00:00:00.000Z"


def success(call, content):
    name, request = f"{call.action}Response", f"<requestId>{call.request_id}</requestId>"
    opening = f'{_HEAD}<{name} xmlns="{_XMLNS}">{request}'
    return 200, b"".join((opening.encode(), *content, f"</{name}>".encode()))


def error(call, code, message):
    body = (
        f"{_HEAD}<Response><Errors><Error><Code>{code}</Code><Message>{escape(message)}</Message>"
        f"</Error></Errors><RequestID>{call.request_id}</RequestID></Response>"
    )
    return _STATUS.get(code, 400), body.encode()


def not_xml(reply, random):
    """A proxy's page, or the true reply cut short."""
    page = b"<html><body><h1>Bad Gateway</h1><hr></body></html>"
    return random.choice([(502, page), (200, page), (reply[0], reply[1][: len(reply[1]) // 2])])


def attachment(each):
    return [_attachment(each, _timestamp(each.attach_time, milliseconds=True)).encode()]


def instances(found, token, realistic):
    for each in found:
        each.xml = each.xml or _reservation(each, realistic).encode()
    return [b"<reservationSet>", *(e.xml for e in found), b"</reservationSet>", _next(token)]


def volumes(found, token):
    for each in found:
        each.xml = each.xml or _volume(each).encode()
    return [b"<volumeSet>", *(each.xml for each in found), b"</volumeSet>", _next(token)]


def created_volume(each):
    return [_volume(each).removeprefix("<item>").removesuffix("</item>").encode()]


def modified(each):
    return [f"<volumeModification>{_modification(each)}</volumeModification>".encode()]


def modifications(found, token):
    return [_set("volumeModificationSet", map(_modification, found)).encode(), _next(token)]


def created_snapshot(each):
    return [_snapshot(each).encode()]


def created_snapshots(taken):
    return [_set("snapshotSet", (_snapshot(each, "state") for each in taken)).encode()]


def snapshots(found, token):
    return [_set("snapshotSet", map(_snapshot, found)).encode(), _next(token)]


def types(found):
    return [_set("instanceTypeSet", map(_type, found)).encode()]


def _next(token):
    return _optional("nextToken", token).encode()


def _optional(name, value):
    return "" if value is None else f"<{name}>{escape(str(value))}</{name}>"


def _set(name, items):
    return f"<{name}>{''.join(f'<item>{each}</item>' for each in items)}</{name}>"


def _flag(value):
    return "true" if value else "false"


def _timestamp(moment, *, milliseconds=False):
    seconds, rest = divmod(math.floor(moment * 1000), 1000)
    day_and_time = time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(seconds))
    return f"{day_and_time}.{rest if milliseconds else 0:03}Z"


def _tags(tags):
    items = (_optional("key", key) + _optional("value", value) for key, value in tags.items())
    return _set("tagSet", items) if tags else ""


def _attachment(each, attach_time):
    holder = _optional("instanceId", each.instance) + _optional("device", each.device)
    managed = "<instanceOwningService>ecs.amazonaws.com</instanceOwningService>"
    return (
        f"<volumeId>{each.volume}</volumeId>{holder or managed}<status>{each.state}</status>"
        f"<attachTime>{attach_time}</attachTime>{_optional('ebsCardIndex', each.card)}"
        f"<deleteOnTermination>{_flag(each.delete_on_termination)}</deleteOnTermination>"
    )


def _volume(each):
    attachments = (
        _attachment(one, _timestamp(one.attach_time)) for one in each.attachments + each.lingering
    )
    return (
        f"<item><volumeId>{each.id}</volumeId><size>{each.size}</size>"
        f"<snapshotId>{each.snapshot or ''}</snapshotId>"
        f"<availabilityZone>{each.zone}</availabilityZone><status>{each.status}</status>"
        f"<createTime>{_timestamp(each.created_at, milliseconds=True)}</createTime>"
        f"{_set('attachmentSet', attachments)}{_tags(each.tags)}"
        f"<volumeType>{each.type}</volumeType>{_optional('iops', each.iops)}"
        f"{_optional('throughput', each.throughput)}"
        f"<encrypted>{_flag(each.encrypted)}</encrypted>"
        f"{_optional('kmsKeyId', each.kms_key)}{_optional('trimOnAttach', each.trim_on_attach)}"
        f"{_multi_az(each.standby_zone)}{_optional('outpostArn', each.outpost)}"
        f"<multiAttachEnabled>{_flag(each.multi_attach)}</multiAttachEnabled></item>"
    )


def _multi_az(standby_zone):
    if standby_zone is None:
        return ""
    standbys = _set("standbyAvailabilityZoneSet", [_optional("availabilityZone", standby_zone)])
    return (
        "<multiAvailabilityZoneConfiguration><configurationType>multi-az-1</configurationType>"
        f"{standbys}</multiAvailabilityZoneConfiguration>"
    )


def _modification(each):
    return (
        f"<volumeId>{each.volume}</volumeId><modificationState>{each.state}</modificationState>"
        f"<targetSize>{each.size}</targetSize><targetVolumeType>{each.type}</targetVolumeType>"
        f"{_optional('targetIops', each.iops)}{_optional('targetThroughput', each.throughput)}"
        f"<progress>{100 if each.state == 'completed' else 0}</progress>"
        f"<startTime>{_timestamp(each.started_at)}</startTime>"
    )


def _snapshot(each, state_name="status"):
    return (
        f"<snapshotId>{each.id}</snapshotId><volumeId>{each.volume}</volumeId>"
        f"<{state_name}>{each.state}</{state_name}><volumeSize>{each.size}</volumeSize>"
        f"<startTime>{_timestamp(each.started_at, milliseconds=True)}</startTime>"
        f"<progress>{'100%' if each.state == 'completed' else ''}</progress>{_OWNER}"
        f"<storageTier>{'archive' if each.archived else 'standard'}</storageTier>"
        f"<encrypted>{_flag(each.encrypted)}</encrypted>{_tags(each.tags)}"
    )


def _type(each):
    return (
        f"<instanceType>{each.name}</instanceType>{_optional('hypervisor', each.hypervisor)}"
        f"<bareMetal>{_flag(each.hypervisor is None)}</bareMetal><ebsInfo>"
        f"<nvmeSupport>{'unsupported' if each.hypervisor == 'xen' else 'required'}</nvmeSupport>"
        f"<maximumEbsAttachments>{each.limit}</maximumEbsAttachments>"
        f"<attachmentLimitType>{each.limit_type}</attachmentLimitType>"
        f"<maximumEbsCards>{each.cards}</maximumEbsCards></ebsInfo>"
    )


def _reservation(each, realistic):
    count = 0 if each.state == "terminated" else each.interfaces
    interfaces = (_interface(each, index, realistic) for index in range(count))
    mappings = map(_mapping, each.attachments)
    tags = (_usual_tags(each) if realistic else {}) | each.tags
    return (
        f"<item><reservationId>r-{each.id[2:]}</reservationId>{_OWNER}<groupSet/>"
        f"<instancesSet><item><instanceId>{each.id}</instanceId><instanceState>"
        f"<code>{STATE_CODES[each.state]}</code><name>{each.state}</name></instanceState>"
        f"{_state_reason(each)}<instanceType>{each.type}</instanceType>"
        f"<launchTime>{_LAUNCHED}</launchTime><placement>"
        f"<availabilityZone>{each.zone}</availabilityZone><tenancy>default</tenancy></placement>"
        f"{'<platform>windows</platform>' if each.windows else ''}"
        f"<rootDeviceType>{'ebs' if each.root else 'instance-store'}</rootDeviceType>"
        f"{_optional('rootDeviceName', each.root)}{_set('blockDeviceMapping', mappings)}"
        f"{_tags(tags)}<hypervisor>xen</hypervisor>{_set('networkInterfaceSet', interfaces)}"
        f"<hibernationOptions><configured>{_flag(each.can_hibernate)}</configured>"
        "</hibernationOptions>"
        f"{_INSTANCE_DETAILS if realistic else ''}</item></instancesSet></item>"
    )


def _state_reason(each):
    if each.state in ("pending", "running"):
        return ""
    code = each.stop_code or f"Client.UserInitiated{'Hibernate' if each.hibernated else 'Shutdown'}"
    return f"<stateReason><code>{code}</code><message>{code}</message></stateReason>"


def _mapping(each):
    return (
        f"{_optional('deviceName', each.device)}<ebs><volumeId>{each.volume}</volumeId>"
        f"<status>{'attached' if each.state == 'busy' else each.state}</status>"
        f"<attachTime>{_timestamp(each.attach_time)}</attachTime>"
        f"<deleteOnTermination>{_flag(each.delete_on_termination)}</deleteOnTermination>"
        f"{_optional('ebsCardIndex', each.card)}</ebs>"
    )


def _interface(instance, index, realistic):
    id = f"{index:x}{instance.id[3:]}"
    return (
        f"<networkInterfaceId>eni-{id}</networkInterfaceId><status>in-use</status><attachment>"
        f"<attachmentId>eni-attach-{id}</attachmentId><deviceIndex>{index}</deviceIndex>"
        f"<status>attached</status><attachTime>{_LAUNCHED}</attachTime>"
        "<deleteOnTermination>true</deleteOnTermination><networkCardIndex>0</networkCardIndex>"
        f"</attachment>{_INTERFACE_DETAILS if realistic else ''}"
    )


def _usual_tags(each):
    return {"Name": f"node-{each.id[2:]}", "aws:autoscaling:groupName": "databases"}


_ADDRESS = (
    "<privateIpAddress>10.0.12.34</privateIpAddress>"
    "<privateDnsName>ip-10-0-12-34.ec2.internal</privateDnsName>"
)
_NETWORK = (
    f"<subnetId>subnet-0123456789abcdef0</subnetId><vpcId>vpc-0123456789abcdef0</vpcId>{_ADDRESS}"
    "<sourceDestCheck>true</sourceDestCheck><groupSet><item><groupId>sg-0123456789abcdef0</groupId>"
    "<groupName>databases</groupName></item></groupSet>"
)
_INTERFACE_DETAILS = (
    f"{_NETWORK}<description/>{_OWNER}<macAddress>0a:1b:2c:3d:4e:5f</macAddress>"
    f"<privateIpAddressesSet><item>{_ADDRESS}<primary>true</primary></item></privateIpAddressesSet>"
    "<ipv6AddressesSet/><interfaceType>interface</interfaceType>"
)
_INSTANCE_DETAILS = (
    f"<imageId>ami-0123456789abcdef0</imageId><dnsName/><reason/>{_NETWORK}"
    "<amiLaunchIndex>0</amiLaunchIndex><productCodes/><monitoring><state>disabled</state>"
    "</monitoring><architecture>x86_64</architecture><virtualizationType>hvm</virtualizationType>"
    "<iamInstanceProfile><arn>arn:aws:iam::123456789012:instance-profile/databases</arn>"
    "<id>AIPAEXAMPLEEXAMPLE000</id></iamInstanceProfile><ebsOptimized>true</ebsOptimized>"
    "<enaSupport>true</enaSupport><cpuOptions><coreCount>1</coreCount>"
    "<threadsPerCore>2</threadsPerCore></cpuOptions><capacityReservationSpecification>"
    "<capacityReservationPreference>open</capacityReservationPreference>"
    "</capacityReservationSpecification>"
    "<enclaveOptions><enabled>false</enabled></enclaveOptions>"
    "<metadataOptions><state>applied</state><httpTokens>required</httpTokens>"
    "<httpPutResponseHopLimit>2</httpPutResponseHopLimit><httpEndpoint>enabled</httpEndpoint>"
    "</metadataOptions><maintenanceOptions><autoRecovery>default</autoRecovery>"
    "</maintenanceOptions><platformDetails>Linux/UNIX</platformDetails>"
    "<usageOperation>RunInstances</usageOperation>"
)
