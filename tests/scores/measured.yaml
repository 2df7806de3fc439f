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
    - [masked-error, v1.9.4, 5 of 5, 0 of 5, 0 of 5, v1.14.2]
    - [skipped-hook, v1.9.4, 5 of 5, 0 of 5, 0 of 5, v1.14.2]
    - [stranded-pool, v1.9.4, 5 of 5, 0 of 5, 0 of 5, v1.14.2]
    - [leaked-templates, v1.4.0-rc.0, 5 of 5, 0 of 5, 0 of 5, v1.9.4]
    - [left-behind, v1.4.0-rc.0, 5 of 5, 0 of 5, 0 of 5, v1.9.4]
    - [missed-adoption, v1.4.0-rc.0, 5 of 5, 0 of 5, 0 of 5, v1.9.4]
    - [pruned-template, v1.4.0-rc.0, 5 of 5, 0 of 5, 0 of 5, v1.9.4]
    - [undefaulted-variable, v1.4.0-rc.0, 5 of 5, 0 of 5, 0 of 5, v1.9.4]

- title: Searches
  command: make e2e-search
  method: |
    `deflake reproduce` gets only the log of one red run. Its runs include a reference run and three that confirm the plan. Fourteen races
    were each new to the search when it first met them, and it found one of those within 12 runs. It has since been tuned on
    them, so the last column is a regression test. Up to four labs, and at times a build, shared two cores of an Intel Xeon.
  columns: [Race, First try, Now]
  rows:
    - [binding-order, The search was written for it, Found in 7 runs and 7 min 13 s]
    - [finalizer-comes-back, The search was written for it, Found in 9 runs and 4 min 34 s]
    - [leaked-config, Not found in 28 runs, Found in 8 runs and 2 min 31 s]
    - [lost-binding-entry, Not found in 15 runs, Found in 6 runs and 2 min 41 s]
    - [late-node, Not found in 12 runs, Not repeated]
    - [late-timeout, Not found in 12 runs, Found in 7 runs and 3 min 26 s]
    - [taint-comes-back, Not found in 17 runs, Found in 6 runs and 2 min 14 s]
    - [stale-node-refs, Not found in 12 runs, Found in 12 runs and 4 min 51 s]
    - [leaked-templates, Found in 12 runs and 4 min 34 s, Found in 8 runs and 3 min 25 s]
    - [pruned-template, "The failure came only in run 12, after 5 min 21 s", Not repeated]
    - [skipped-hook, Not found in 9 runs and 5 min 17 s, Not repeated]
    - [masked-error, Not found in 16 runs and 5 min 7 s, Not repeated]
    - [left-behind, "The failure came in run 2, but the plan was still being made smaller after 31 runs and 7 min 7 s", Not repeated]
    - [missed-adoption, Not found in 15 runs and 6 min 6 s, Not repeated]
    - [stranded-pool, Not found in 19 runs and 5 min 54 s, Not repeated]
    - [undefaulted-variable, "A wrong plan in 12 runs and 3 min 52 s: the script fails in the same words at any refusal", "Not found in 16 runs and 5 min 40 s, and no wrong plan"]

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
    these faults. The other tools get only the spec's own files and the shared logs.
  columns: [Tool, Shows a true line, "Its rank: median, worst", "Lines to read: median, most"]
  rows:
    - ["`deflake diagnose --baseline`", "59", "2, 4", "11, 17"]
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
    The image's static binary, on an Intel Xeon for the three rows with a target. Requests are counted in the audit log, a watch as one. Of
    the 448, 122 are lists and 86 are watches, 95 check the API server's readiness, and 51 read a new or changed CRD. No one thing takes
    most of the CPU: `perf` on an installed binary gave 15% to deciding which tasks should run, and 11% each to the rules and to decoding
    watch events. The 20 clusters are real API servers whose Pods are not run. Of that peak, 18.7 MiB are pages of the binary, and each
    cluster adds 1.3 MiB.
  columns: [Work, deflake, Beside]
  rows:
    - ["`deflake run` around the quick-start spec, CPU", "2.7 s, 1.3%; the target of 1% is missed", "The whole job: 202 s"]
    - ["The same, requests to the management cluster", "448, 5.3%; the target of 3% is missed", "The whole job: 8,434"]
    - ["A healthy `clusterctl move` with the guards on, median of 12", 5.05 s, "Without deflake: 4.46 s"]
    - ["From a fault in the API to its diagnosis, p99 of 200", 48 ms, "A bare watch and create: 28 ms"]
    - ["The controller with 20 clusters and 5,000 Pods, at its peak", "48.5 MiB; the target of 48 is missed", "At rest with one cluster: 23.0 MiB"]
    - [The agent at rest, 10.9 MiB, ""]
    - ["From an import to its pin, median of 30", 5.3 ms, "`ctr images label`: 19.9 ms"]

- title: Green specs
  command: make e2e
  method: |
    Cluster API's own specs under `deflake run`, on kind and CAPD. Each run had no diagnosis and no gap. Only the first two rows are of today's
    design. They ran with `--stop-early`, which stopped nothing. The recording of 11 specs takes 9.4 MiB, which would be 31 MiB for 36.
  columns: [Release, containerd, Specs that passed]
  rows:
    - [v1.9, "1.7", "All 11 default specs in one run, twice"]
    - [v1.12, "1.7", "clusterctl's upgrade from v1.9.4"]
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
    The target is at most 11 times the time, and for logs 1.2 times the memory. That one is missed. Most of the growth is
    containerd's `ImageCreate` lines, which the copies multiply too: each is kept, to tell which images a node had at any time. All but the last
    row are from an Intel Xeon.
  columns: [Input, Usual size, Time, Peak memory]
  rows:
    - [The logs of a recorded run, 10 copies of each line, 7.5x, 63 to 112 MiB]
    - [Objects, "2,000", 9.7x, 42 to 196 MiB]
    - [Machines with a diagnosis, "500", 8.1x, 25 to 102 MiB]
    - [Failed specs, "50", 3.3x, 32 to 48 MiB]
    - [Runs in `triage`, "50", 7.4x, 50 to 116 MiB]
    - ["Deleting Machines, in one evaluation by the controller", "500", 8.6x, ""]

- title: Installing
  command: cargo install --locked --path .
  method: |
    A build from nothing, on a quiet machine with two cores of an Intel Xeon. The target is a quarter less time than at commit b5f4890.
    Both builds keep both cores busy. Most dependencies are optimised lightly, and no crate twice. Optimising deflake's own code for size
    meets the target, but makes `diagnose` twice as slow. As it is, `diagnose` takes about 1.5 times as long as with the image's binary.
  columns: [Build, Wall time, CPU]
  rows:
    - [b5f4890, 459 s, 874 s]
    - [Today's, "375 s, 18% less; the target is missed", 691 s]

- title: Continuous integration
  command: .ci/run
  method: |
    A fresh clone with empty caches for Cargo, Go, conda and the lab, on a quiet machine with two cores of an Intel Xeon and a package
    mirror nearby. The target is a third less time than at commit b5f4890. Both cores are busy nearly throughout, so only less work will
    shorten it further. Three fifths of the time go to the builds and the unit tests, and the rest to the lab's tests and the linters.
  columns: [Commit, Wall time, CPU]
  rows:
    - ["b5f4890, one run", "2,058 s", "3,157 s"]
    - ["Today's, two runs", "1,142 and 1,228 s, 45% and 40% less", "2,173 and 2,325 s"]

- title: Fuzzing
  command: make fuzz
  method: |
    One target feeds every parser. It shared the cores with builds and suites, and so had a sixth of one.
  columns: [Wall time, CPU, Inputs, Crashes]
  rows:
    - [66 min, 11 min, "48,010", "0"]
