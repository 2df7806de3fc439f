known:
  - cause: ImageGarbageCollected
    url: https://example.com/issues/1
  - pattern: 'timed out after \d+s'
    url: https://example.com/issues/2
    until: 2099-06-01
  - signature: "s2-0123456789ab"
    url: https://example.com/issues/3
