"""Stories of volumes that the service makes, keeps in sets, copies and deletes.

They have the faults of the other stories, and their own actions, calm and checks.
"""
