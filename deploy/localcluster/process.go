package localcluster

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/assay/assay/internal/sys/proc"
)

// stopTimeout is how long a process may take to exit after SIGTERM before it is killed.
const stopTimeout = 3 * time.Second

// start runs the assay program with args as the process p, and sets p.PID. It calls failed if the process exits before
// Stop is called.
func (l *Cluster) start(p *Process, failed func(error), args ...string) error {
	dir := filepath.Join(l.config.Dir, p.Name)
	log, err := os.OpenFile(dir+".log", os.O_CREATE|os.O_APPEND|os.O_WRONLY, 0o600)
	if err != nil {
		return err
	}
	args = append(args, "--data-dir", dir, "--threads", "1")
	cmd := exec.CommandContext(l.alive, l.config.Program, args...)
	cmd.Env = slices.DeleteFunc(os.Environ(), isParentsSetting)
	cmd.Stdout, cmd.Stderr = log, log
	cmd.SysProcAttr, cmd.WaitDelay = proc.Attributes(), stopTimeout
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) }
	if err := errors.Join(cmd.Start(), log.Close()); err != nil {
		return err
	}
	p.PID = cmd.Process.Pid
	process := *p
	l.children.Go(func() {
		_ = cmd.Wait() // ProcessState says how the process ended.
		if l.alive.Err() != nil {
			return
		}
		lastWords := cmd.ProcessState.String()
		if text, err := os.ReadFile(log.Name()); err == nil && cmd.ProcessState.ExitCode() > 0 {
			lines := strings.Split(strings.TrimSpace(string(text)), "\n")
			lastWords = strings.TrimPrefix(lines[len(lines)-1], "assay: ")
		}
		failed(fmt.Errorf("%s exited: %s", process.Name, lastWords))
		if l.config.Exited != nil {
			l.config.Exited(process, lastWords)
		}
	})
	return nil
}

// isParentsSetting reports whether an environment variable, given as NAME=VALUE, is a setting of the command that runs
// the local cluster. Such a setting must not reach the cluster's processes.
func isParentsSetting(variable string) bool {
	name, _, _ := strings.Cut(variable, "=")
	return strings.HasPrefix(name, "ASSAY_") && name != "ASSAY_KERNELS" && name != "ASSAY_LOG_LEVEL"
}
