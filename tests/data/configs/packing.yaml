# The keys that came with packed recordings.
record:
  path: recording.jsonl
  packing: exact
revisions:
  - name: app
    endpoints: [127.0.0.1:9090]
