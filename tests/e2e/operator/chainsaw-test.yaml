# The blind benchmark makes a copy of this test for each fault, and writes first.yaml and upgraded.yaml beside it.
apiVersion: chainsaw.kyverno.io/v1alpha1
kind: Test
metadata:
  name: TEST-NAME
spec:
  namespace: TEST-NAME
  timeouts: {apply: 30s, assert: 60s, cleanup: 3m, delete: 60s, error: 90s, exec: 60s}
  catch:
    - events: {}
    - describe: {apiVersion: cache.example.com/v1alpha1, kind: Memcached}
    - describe: {apiVersion: apps/v1, kind: Deployment}
    - describe: {apiVersion: v1, kind: Pod}
    - podLogs: {namespace: cache-operator-system, selector: control-plane=controller-manager, tail: 50}
    - podLogs: {selector: app=storefront}
    - command: {entrypoint: hook, args: [undo]}
  steps:
    - name: deploy
      try:
        - command: {entrypoint: hook, args: [provisioning]}
        - apply: {file: first.yaml}
        - assert:
            resource: {apiVersion: apps/v1, kind: Deployment, metadata: {name: memcached-sample}, status: {availableReplicas: 1}}
        - assert:
            resource: {apiVersion: apps/v1, kind: Deployment, metadata: {name: storefront-app}, status: {availableReplicas: 1}}
        - assert:
            resource: {apiVersion: v1, kind: Endpoints, metadata: {name: storefront-web}, "(length(subsets || `[]`))": 1}
    - name: scale
      try:
        - command: {entrypoint: hook, args: [scaling]}
        - patch:
            resource: {apiVersion: cache.example.com/v1alpha1, kind: Memcached, metadata: {name: memcached-sample}, spec: {size: 2}}
        - assert:
            resource: {apiVersion: apps/v1, kind: Deployment, metadata: {name: memcached-sample}, status: {availableReplicas: 2}}
    - name: upgrade
      try:
        - command: {entrypoint: hook, args: [upgrade]}
        - apply: {file: upgraded.yaml}
        - assert:
            resource:
              apiVersion: apps/v1
              kind: Deployment
              metadata: {name: storefront-app}
              (status.observedGeneration == metadata.generation): true
              status: {replicas: 1, updatedReplicas: 1, availableReplicas: 1}
    - name: delete
      try:
        - command: {entrypoint: hook, args: [deletion]}
        - delete:
            ref: {apiVersion: cache.example.com/v1alpha1, kind: Memcached, name: memcached-sample}
        - delete:
            ref: {apiVersion: apps/v1, kind: Deployment, name: storefront-app}
        - error:
            resource: {apiVersion: apps/v1, kind: Deployment}
        - error:
            resource: {apiVersion: v1, kind: Pod}
        - command: {entrypoint: hook, args: [undo]}
