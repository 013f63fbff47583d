"""Joins the core's decisions to the store and to EC2.

`Service` builds one of everything. Requests are recorded by `attachments` and `claims`, carried out
by the `worker`, and waited for through the store, so any replica can answer any of them.
"""
