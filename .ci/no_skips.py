"""Fails if pytest skipped a test, unless its reason names something that this machine lacks.

Usage: no_skips.py JUNIT_XML [WORD...]
"""

import sys
from xml.etree import ElementTree

report, *excuses = sys.argv[1:]
unexcused = []
for case in ElementTree.parse(report).iter("testcase"):
    for skip in case.iter("skipped"):
        # The text is "PATH:LINE: reason". It alone has the reason if a whole module was skipped.
        reason = (skip.text or "").partition(": ")[2] or skip.get("message", "")
        if not any(word in reason.lower() for word in excuses):
            unexcused.append(f"  {case.get('classname')} {case.get('name')}: {reason}")
if unexcused:
    sys.exit("These tests were skipped on a machine that should run them:\n" + "\n".join(unexcused))
