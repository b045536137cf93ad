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

// stopPatience is how long a process has to stop before it is killed.
const stopPatience = 3 * time.Second

// start runs one process, and sets its PID. It tells failed if the process ends before
// Stop.
func (l *Cluster) start(p *Process, failed func(error), args ...string) error {
	dir := filepath.Join(l.config.Dir, p.Name)
	log, err := os.OpenFile(dir+".log", os.O_CREATE|os.O_APPEND|os.O_WRONLY, 0o600)
	if err != nil {
		return err
	}
	cmd := exec.CommandContext(l.alive, l.config.Program, append(args, "--data-dir", dir, "--threads", "1")...)
	// Settings that were meant for this command must not reach its children.
	cmd.Env = slices.DeleteFunc(os.Environ(), func(v string) bool {
		return strings.HasPrefix(v, "ASSAY_") && !strings.HasPrefix(v, "ASSAY_KERNELS=") && !strings.HasPrefix(v, "ASSAY_LOG_LEVEL=")
	})
	cmd.Stdout, cmd.Stderr, cmd.SysProcAttr, cmd.WaitDelay = log, log, proc.Attributes(), stopPatience
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) }
	if err := errors.Join(cmd.Start(), log.Close()); err != nil {
		return err
	}
	p.PID = cmd.Process.Pid
	process := *p
	l.children.Go(func() {
		_ = cmd.Wait() // ProcessState says how it ended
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
