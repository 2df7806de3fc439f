# A team's own causes, for --rules. docs/rules.md describes the fields.
rules:
  - cause: ProxyDown
    origin: Environment
    pattern: 'proxyconnect tcp: .*connection refused'
    unless: will retry
    files: [build-log.txt, 'junit*.xml', 'machines/*/containerd.log']
    advice: Restart the proxy on the runner.
    url: https://example.com/runbooks/proxy
