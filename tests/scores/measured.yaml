# What the slow commands have printed, for docs/results.md. After a new run, replace its section, and run `make generate`.
# Unless a method says otherwise, the machine had two virtual cores of an AMD EPYC, which deflake shared with every cluster.

- title: Pasted bug reports
  command: deflake diagnose -
  method: |
    The pasted output of 30 public GitHub reports whose text decides the cause. The causes are model-labelled, from what each thread
    concluded. The reports are not in this repository, so these figures cannot be reproduced from it.
  columns: [Try, Named, Not named, Wrong cause]
  rows:
    - [First, "22", "8", "0"]
    - ["With rules that have drawn on them, as a regression test", "28", "2", "0"]

- title: Races
  command: make e2e-races
  method: |
    Each plan is in `tests/races`, with a link to its fix. The first three fail Cluster API's own specs on kind and CAPD. The others fail
    scripts of ours around the real core controller and clusterctl, with a stand-in for the infrastructure provider. Each cell is the
    number of failed runs.
  columns: [Race, Release, With the plan, Without it, With the plan and the fix, The fix]
  rows:
    - [template-applied-again, v1.9.4, 5 of 5, 0 of 1, 0 of 1, The same change in our suite's proxy]
    - [images-collected, v1.9.4, 5 of 5, 0 of 1, 0 of 1, deflake's pins]
    - [late-status, v1.9.4, 5 of 5, 0 of 1, 0 of 1, v1.12.2]
    - [binding-order, v1.4.0-rc.0, 5 of 5, 0 of 5, 0 of 5, v1.9.4]
    - [lost-binding-entry, v1.4.0-rc.0, 5 of 5, 0 of 5, 0 of 5, v1.9.4]
    - [late-node, v1.4.0-rc.0, 5 of 5, 0 of 5, 0 of 5, v1.9.4]
    - [late-timeout, v1.4.0-rc.0, 5 of 5, 0 of 5, 0 of 5, v1.9.4]
    - [finalizer-comes-back, v1.9.4, 5 of 5, 0 of 5, 0 of 5, v1.14.2]
    - [leaked-config, v1.9.4, 5 of 5, 0 of 5, 0 of 5, v1.14.2]
    - [taint-comes-back, v1.9.4, 5 of 5, 0 of 5, 0 of 5, v1.14.2]
    - [stale-node-refs, v1.9.4, 5 of 5, 0 of 5, 0 of 5, v1.14.2]

- title: Searches
  command: make e2e-search
  method: |
    `deflake reproduce` gets only the log of one red run. Its runs include a reference run and three that confirm the plan. Six races
    were new to the search, and its first try found none of them within 12 runs. It has since been tuned on the first six rows, so the
    finds are a regression test. Two or three labs shared the two cores.
  columns: [Race, First try, Now]
  rows:
    - [binding-order, The search was written for it, "Found in 6 runs and 5 min 53 s, before the latest tuning"]
    - [finalizer-comes-back, The search was written for it, Found in 9 runs and 5 min 51 s]
    - [leaked-config, Not found in 28 runs, Found in 9 runs and 2 min 38 s]
    - [lost-binding-entry, Not found in 15 runs, Found in 8 runs and 4 min 49 s]
    - [late-node, Not found in 12 runs, Not repeated]
    - [late-timeout, Not found in 12 runs, Not repeated]
    - [taint-comes-back, Not found in 17 runs, The same]
    - [stale-node-refs, Not found in 12 runs, The same]

- title: Hunt
  command: make e2e-hunt SEED=1 BUDGET=17m
  method: |
    A Cluster is created, moved and moved back, with the real clusterctl and core controller and a stand-in provider. In each failure,
    several delays together outlasted a wait of 25 s, and deflake did not count it.
  columns: [Release, Runs, Races, False alarms]
  rows:
    - [v1.14.2, "22", "0", "3"]

- title: Flakes that deflake prevents
  command: make trials
  method: |
    Each flake is forced 20 times without deflake and 20 times with it, so the first count is not how often a job meets it. The provider,
    the registry and the webhook are stand-ins, and the processor was an Intel Xeon. The two races were forced by holding a write. The
    trials now use plans for that, which in two runs of each gave the same results. Fifty healthy moves gave no diagnosis, denial or repair.
  columns: [Flake, Fail without, Fail with]
  rows:
    - [A kubelet collects a preloaded image, "20", "0"]
    - [A webhook's certificate is rotated, "9", "0"]
    - [A move creates a binding before its Cluster, "20", "0"]
    - [A provider ignores the pause, "20", "0"]
    - [KubeadmControlPlane's hook is orphaned, "20", "0"]
    - [A machine is deleted before it has an owner, "20", "0"]

- title: Faults of deflake itself
  command: make trials test-capi
  method: |
    Each trial checks that no diagnosis is lost or duplicated, and that nothing is repaired that should not be.
  columns: [Fault, Result]
  rows:
    - [The controller is killed 20 times during repairs, Each of 20 machines is repaired and has one diagnosis]
    - ["The agent is killed during 30 imports, and containerd restarts", All 30 images are pinned]
    - ["An API server or etcd restarts, hangs or answers 429", A fault after each is diagnosed once]
    - ["1,000 Pods fail on one lost image", "One diagnosis, 8 writes, 1.5 s of CPU"]
    - [64 clusters come and go in 30 minutes, "Memory, tasks and file descriptors do not grow"]
    - [deflake is frozen during a move of 5 s, "The move takes 6.1 s, or 30.6 s with the shield"]

- title: Beside other tools
  command: make bench ONLY=peers
  method: |
    65 recorded failures, with a green run as the baseline. A true line has the words of the fault's truth. deflake's evidence was tuned on
    these faults, and its row predates today's order of evidence. The other tools get only the spec's own files and the shared logs.
  columns: [Tool, Shows a true line, "Its rank: median, worst", "Lines to read: median, most"]
  rows:
    - ["`deflake diagnose --baseline`", "61", "3, 8", "10, 16"]
    - [logreduce 0.6.1, "57", "18, 118", "112, 384"]
    - ["`grep -i error`", "44", "22, 1,117", "329, 2,077"]

- title: Stopping early
  command: make e2e-stop-early
  method: |
    Each fault of the blind benchmark has a suite to itself, with Cluster API's own timeouts. They are development faults that leave an error
    while a Cluster waits. Every suite still collected its artifacts and cleaned up. A fault with no error is waited out.
  columns: [Fault, The spec waited for, Stopped after, Timeout]
  rows:
    - [1-004 exhausted-quota, Scaling, 135 s, 300 s]
    - [1-008 failing-command, Scaling, 123 s, 300 s]
    - [1-009 bad-value, Scaling, 146 s, 300 s]
    - [2-009 unknown-flag, Scaling, 137 s, 300 s]
    - [1-010 missing-image, The control plane, 136 s, 600 s]
    - [2-003 missing-image, The control plane, 123 s, 600 s]
    - [2-012 failing-command, The control plane, 147 s, 600 s]
    - [2-008 exhausted-quota, An upgrade, 126 s, "1,200 s"]

- title: Live cost
  command: make bench
  method: |
    The image's static binary. Requests are counted in the audit log, a watch as one. Of the 599, 245 are watches, which are renewed every
    55 s so that a dead connection is noticed, and 117 are lists. 91 check the API server's readiness, and 51 read a new CRD. The 20 clusters
    are real API servers whose Pods are not run.
  columns: [Work, deflake, Beside]
  rows:
    - ["`deflake run` around the quick-start spec, CPU", "3.2 s, 1.4%; the target of 1% is missed", "The whole job: 236 s"]
    - ["The same, requests to the management cluster", "599, 7.1%; the target of 3% is missed", "The whole job: 8,408"]
    - ["A healthy `clusterctl move` with the guards on, median of 12", 5.05 s, "Without deflake: 4.46 s"]
    - ["From a fault in the API to its diagnosis, p99 of 200", 48 ms, "A bare watch and create: 28 ms"]
    - ["The controller with 20 clusters and 5,000 Pods, at its peak", "48.5 MiB; the target of 48 is missed", "At rest with one cluster: 23.0 MiB"]
    - [The agent at rest, 10.9 MiB, ""]
    - ["From an import to its pin, median of 30", 5.3 ms, "`ctr images label`: 19.9 ms"]

- title: Green specs
  command: make e2e
  method: |
    Cluster API's own specs under `deflake run`, on kind and CAPD. Each run had no diagnosis and no gap. Only the first row is of today's
    design. It ran with `--stop-early`, which stopped nothing. Its recording takes 9.4 MiB, which would be 31 MiB for 36 specs.
  columns: [Release, containerd, Specs that passed]
  rows:
    - [v1.9, "1.7", "All 11 default specs in one run, twice"]
    - [v1.9, "1.7", "Quick start and self-hosted, with the chart"]
    - [v1.12, "2.1", "Quick start, MachineDeployment scale and both remediations"]

- title: Flakes in the self-hosted spec
  command: make e2e-flakes
  method: |
    One run of each, on kind and CAPD.
  columns: [Flake, Unprotected, In remediate mode]
  rows:
    - [The kubelet collects the providers' images, The spec fails, It passes]
    - [cainjector stops in the move's target, "`clusterctl move` fails with an x509 error", It passes]

- title: Reading a large run
  command: make bench ONLY=gibibyte
  method: |
    Recorded runs are copied under new names up to 1 GiB. Each copied cluster belongs to a spec, and the shared logs grow with the copies.
    Times are the best of five, with the files in the page cache, and the binary is the image's.
    With three failures, about 45% of the time goes on the shared logs, 20% on searching the other logs for panics, and 15% on listing
    the files. With all 1,276 failed, nearly 90% goes on parsing, in which no function has more than 6%.
  columns: [Failed specs, "`deflake diagnose`", ripgrep with a dozen strings, Ratio, Peak memory]
  rows:
    - [Three, 2.95 s, 0.39 s, "7.5x; the target of 3x is missed", 130 MiB]
    - [All, 13.9 s, 0.42 s, "33x; the target of 12x is missed", "434 MiB; the target of 300 is missed"]

- title: Ten times the input
  command: make bench ONLY=ten_times
  method: |
    The target is at most 11 times the time, and for logs 1.2 times the memory. That one is missed: about three quarters of the growth
    comes from the nodes' logs.
  columns: [Input, Usual size, Time, Peak memory]
  rows:
    - [The logs of a recorded run, 10 copies of each line, 6.9x, 62 to 140 MiB]
    - [Objects, "2,000", 9.5x, 40 to 195 MiB]
    - [Machines with a diagnosis, "500", 7.6x, 24 to 101 MiB]
    - [Failed specs, "50", 3.6x, 30 to 46 MiB]
    - [Runs in `triage`, "50", 6.6x, 48 to 114 MiB]
    - ["Deleting Machines, in one evaluation by the controller", "500", 8.6x, ""]

- title: Installing
  command: cargo install --locked --path .
  method: |
    A build from nothing. The target is a quarter less time than at commit b5f4890. Optimising deflake's own code for size just meets it, but
    makes `diagnose` twice as slow, so today's settings miss it. Their build shared the cores with a suite, and has no wall time.
  columns: [Build, Wall time, CPU]
  rows:
    - [b5f4890, 543 s, "1,031 s"]
    - [Today's, "", "1,294 s"]
    - ["Today's, optimised for size", 407 s, 760 s]

- title: Fuzzing
  command: make fuzz
  method: |
    One target feeds every parser. It shared the cores with builds and suites, and so had a sixth of one.
  columns: [Wall time, CPU, Inputs, Crashes]
  rows:
    - [66 min, 11 min, "48,010", "0"]
