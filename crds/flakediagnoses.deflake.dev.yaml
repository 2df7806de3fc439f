# Written by `make generate`. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: flakediagnoses.deflake.dev
spec:
  group: deflake.dev
  names:
    kind: FlakeDiagnosis
    plural: flakediagnoses
    shortNames:
    - flake
    - flakes
    singular: flakediagnosis
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.cause
      name: Cause
      type: string
    - jsonPath: .spec.cluster.name
      name: Cluster
      type: string
    - jsonPath: .spec.subject.kind
      name: Kind
      type: string
    - jsonPath: .spec.subject.name
      name: Subject
      type: string
    - jsonPath: .status.conditions[?(@.type=="Active")].status
      name: Active
      type: string
    - jsonPath: .status.conditions[?(@.type=="Remediated")].reason
      name: Action
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.origin
      name: Origin
      priority: 1
      type: string
    - jsonPath: .status.confidence
      name: Confidence
      priority: 1
      type: string
    - jsonPath: .status.count
      name: Count
      priority: 1
      type: integer
    - jsonPath: .status.summary
      name: Summary
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: One fault that deflake found, as a chain from its root cause to its symptom.
        properties:
          spec:
            description: What the diagnosis is about. Immutable.
            properties:
              cause:
                description: The name of the root cause, or Undetermined. Later releases add names.
                maxLength: 63
                minLength: 1
                type: string
              cluster:
                description: >-
                  The cluster that has the fault. Absent for the cluster that deflake itself is
                  connected to.
                nullable: true
                properties:
                  name:
                    description: The cluster's name.
                    maxLength: 253
                    type: string
                  namespace:
                    description: The Cluster's namespace. Absent for a kind cluster.
                    maxLength: 253
                    type: string
                required:
                - name
                type: object
              subject:
                description: The object at the root of the fault.
                properties:
                  apiGroup:
                    description: The object's API group. Absent for the core group.
                    maxLength: 253
                    type: string
                  kind:
                    description: The object's kind.
                    maxLength: 253
                    type: string
                  name:
                    description: The object's name.
                    maxLength: 253
                    type: string
                  namespace:
                    description: The object's namespace, if it has one.
                    maxLength: 253
                    type: string
                required:
                - kind
                - name
                type: object
            required:
            - cause
            - subject
            type: object
          status:
            description: What deflake found, and what it did.
            nullable: true
            properties:
              advice:
                description: What to do about it, or what to check to tell the candidates apart.
                maxLength: 2048
                type: string
              candidates:
                description: Up to three other causes that something in this run points to.
                items:
                  maxLength: 253
                  type: string
                maxItems: 32
                type: array
              chain:
                description: The steps from the root cause to the symptom.
                items:
                  description: One step from the root cause to the symptom.
                  properties:
                    log:
                      description: The log line that shows it.
                      nullable: true
                      properties:
                        line:
                          description: The line, counted from 1.
                          format: int64
                          type: integer
                        path:
                          description: The file, relative to the artifact folder.
                          maxLength: 1024
                          type: string
                      required:
                      - line
                      - path
                      type: object
                    message:
                      description: What happened.
                      maxLength: 1024
                      type: string
                    objectRef:
                      description: The object that shows it.
                      nullable: true
                      properties:
                        apiGroup:
                          description: The object's API group. Absent for the core group.
                          maxLength: 253
                          type: string
                        kind:
                          description: The object's kind.
                          maxLength: 253
                          type: string
                        name:
                          description: The object's name.
                          maxLength: 253
                          type: string
                        namespace:
                          description: The object's namespace, if it has one.
                          maxLength: 253
                          type: string
                      required:
                      - kind
                      - name
                      type: object
                    time:
                      description: When it happened.
                      format: date-time
                      nullable: true
                      type: string
                  required:
                  - message
                  type: object
                maxItems: 16
                type: array
              conditions:
                description: |-
                  Active says whether the fault is still there. Remediated has the reason Prevented, Repaired, Failed, ObserveOnly or Interrupted.
                  Remediating is there during a repair, with its action as the reason.
                items:
                  description: A standard Kubernetes condition.
                  properties:
                    lastTransitionTime:
                      description: When the status last changed.
                      format: date-time
                      type: string
                    message:
                      default: ""
                      description: Why, in a sentence.
                      maxLength: 1024
                      type: string
                    reason:
                      default: ""
                      description: Why, in one word.
                      maxLength: 63
                      type: string
                    status:
                      description: True or False.
                      maxLength: 7
                      type: string
                    type:
                      description: Active, Remediated or Remediating.
                      maxLength: 63
                      type: string
                  required:
                  - lastTransitionTime
                  - status
                  - type
                  type: object
                maxItems: 8
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              confidence:
                description: Confirmed if the cause itself was observed, Likely if it is inferred.
                enum:
                - Likely
                - Confirmed
                - null
                nullable: true
                type: string
              count:
                default: 0
                description: How many times the fault has begun.
                format: int32
                type: integer
              evidence:
                description: >-
                  What an engineer would look up first about a failed test or a stalled Cluster,
                  whatever its cause. The most useful comes first.
                items:
                  description: One fact about a failure, which deflake finds without knowing the cause.
                  properties:
                    count:
                      description: How many times it was seen, if more than once.
                      format: int32
                      nullable: true
                      type: integer
                    kind:
                      description: |-
                        Blocker is the deepest object that is not ready, or not gone. Exit is a container or a service that ended. Error is an error in
                        the logs or Events. Change is a field that changed when it should not have, or a version that differs from the baseline's. Step is
                        what the test or the job was doing.
                      enum:
                      - Blocker
                      - Exit
                      - Error
                      - Change
                      - Step
                      type: string
                    log:
                      description: The line that shows it.
                      nullable: true
                      properties:
                        line:
                          description: The line, counted from 1.
                          format: int64
                          type: integer
                        path:
                          description: The file, relative to the artifact folder.
                          maxLength: 1024
                          type: string
                      required:
                      - line
                      - path
                      type: object
                    message:
                      description: What was seen.
                      maxLength: 1024
                      type: string
                    objectRef:
                      description: The object that it is about.
                      nullable: true
                      properties:
                        apiGroup:
                          description: The object's API group. Absent for the core group.
                          maxLength: 253
                          type: string
                        kind:
                          description: The object's kind.
                          maxLength: 253
                          type: string
                        name:
                          description: The object's name.
                          maxLength: 253
                          type: string
                        namespace:
                          description: The object's namespace, if it has one.
                          maxLength: 253
                          type: string
                      required:
                      - kind
                      - name
                      type: object
                    time:
                      description: When it was first seen.
                      format: date-time
                      nullable: true
                      type: string
                  required:
                  - kind
                  - message
                  type: object
                maxItems: 8
                type: array
              firstSeen:
                description: When deflake first found the fault.
                format: date-time
                nullable: true
                type: string
              lastSeen:
                description: When deflake last saw the fault. Refreshed once a minute while it lasts.
                format: date-time
                nullable: true
                type: string
              origin:
                description: Whose fault it is. Absent when the cause is Undetermined.
                enum:
                - Environment
                - Product
                - Test
                - null
                nullable: true
                type: string
              references:
                description: Upstream reports of the same fault.
                items:
                  description: An upstream report.
                  properties:
                    fixedIn:
                      description: The releases that first have the fix.
                      items:
                        maxLength: 253
                        type: string
                      maxItems: 32
                      type: array
                    url:
                      description: Where to read it.
                      maxLength: 1024
                      type: string
                  required:
                  - url
                  type: object
                maxItems: 32
                type: array
              remediations:
                description: The latest things that deflake did, or in observe mode would have done.
                items:
                  description: One thing that deflake did, or would have done.
                  properties:
                    action:
                      description: The action's name, such as PinImage or RestoreImage.
                      maxLength: 63
                      type: string
                    message:
                      description: What it was done to, or why it failed.
                      maxLength: 1024
                      type: string
                    outcome:
                      description: Skipped means that observe mode held it back.
                      enum:
                      - Succeeded
                      - Failed
                      - Skipped
                      - Interrupted
                      type: string
                    time:
                      description: When it was done.
                      format: date-time
                      type: string
                  required:
                  - action
                  - outcome
                  - time
                  type: object
                maxItems: 16
                type: array
              summary:
                description: The fault in one sentence.
                maxLength: 1024
                type: string
              tests:
                description: The failed tests that this explains, where they are known.
                items:
                  maxLength: 1024
                  type: string
                maxItems: 32
                type: array
            type: object
        required:
        - spec
        title: FlakeDiagnosis
        type: object
        x-kubernetes-validations:
        - message: spec is immutable
          rule: self.spec == oldSelf.spec
    served: true
    storage: true
