"""Write a first study file for a folder.

`start` has the steps: `survey` sorts the files into logs, reports and home-made records; `plan` proposes entries, from
what `names` and `records` find, and keeps those that pass a `trial`; and `draft` writes them out.
"""
