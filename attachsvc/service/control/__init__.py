"""Joins the core's decisions to the store and to EC2.

`Service` builds one of everything. `requests` stores what callers ask for, the leader's `engine`
carries it out, and the answer is waited for through the store, so any replica can give it.
"""
