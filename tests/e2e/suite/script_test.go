package e2e

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
)

// runScript runs Bash with the functions of helpers.sh and mutations.sh, against the management cluster. Its output is kept out of the suite's logs,
// where it would tell deflake which fault was injected.
func runScript(ctx context.Context, script string, variables map[string]string) error {
	if script == "" {
		return nil
	}
	log, err := os.OpenFile(filepath.Join(*runFolder, "scripts.log"), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o644)
	if err != nil {
		return err
	}
	defer log.Close()

	command := exec.CommandContext(ctx, "bash", "-euo", "pipefail", "-c", `source "$0"`+"\n"+script, filepath.Join(*sourceFolder, "mutations.sh"))
	command.Env = append(os.Environ(),
		"KUBECONFIG="+management.GetKubeconfigPath(), "KIND_CLUSTER_NAME="+e2eConfig.ManagementClusterName, "RUN="+*runFolder)
	for name, value := range variables {
		command.Env = append(command.Env, name+"="+value)
	}
	command.Stdout, command.Stderr = log, log
	// Cancelling ends the script's children too.
	command.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	command.Cancel = func() error { return syscall.Kill(-command.Process.Pid, syscall.SIGKILL) }
	if err := command.Run(); err != nil {
		return fmt.Errorf("a script failed (see %s): %w", log.Name(), err)
	}
	return nil
}
