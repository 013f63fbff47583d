"""The real service in front of a fake EC2 (moto), with nothing to set up or to clear away."""

from attachsvc.demo.fleet import fake_ec2
from attachsvc.demo.run import run_demo

__all__ = ["fake_ec2", "run_demo"]
