// Package process starts a coordinator's own program as a child, for work that must stay out of the Raft process.
// Work in a child can be stopped at any moment, and whatever goes wrong there ends no more than that work.
//
// The two ends exchange gob messages over the child's standard input and output. Both are the same program, so the
// messages need no version.
package process

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/gob"
	"fmt"
	"io"
	"os"
	"os/exec"
	"runtime"
	"strings"
)

// A Process is the parent's end of a child process.
type Process struct {
	// Input is the child's standard input, to which Orders writes.
	Input   io.Writer
	Orders  *gob.Encoder
	Reports *gob.Decoder

	command *exec.Cmd
	stderr  firstBytes
}

// firstBytes keeps the start of what is written to it.
type firstBytes struct{ kept bytes.Buffer }

func (b *firstBytes) Write(p []byte) (int, error) {
	const most = 200
	b.kept.Write(p[:min(len(p), most-b.kept.Len())])
	return len(p), nil
}

// Start starts the program with one flag, and with further variables in its environment. The child ends by itself if
// the coordinator does.
func Start(flag string, environment ...string) (*Process, error) {
	program, err := os.Executable()
	if runtime.GOOS == "linux" { // an upgrade may have replaced the file at the program's path
		program, err = "/proc/self/exe", nil
	}
	if err != nil {
		return nil, err
	}
	p := &Process{command: exec.Command(program, flag)}
	p.command.Args[0], p.command.Stderr, p.command.Env = os.Args[0], &p.stderr, append(os.Environ(), environment...)
	input, inputErr := p.command.StdinPipe()
	output, outputErr := p.command.StdoutPipe()
	if err := cmp.Or(inputErr, outputErr, p.command.Start()); err != nil {
		return nil, fmt.Errorf("cannot start a child process: %w", err)
	}
	p.Input, p.Orders, p.Reports = input, gob.NewEncoder(input), gob.NewDecoder(bufio.NewReader(output))
	return p, nil
}

// Interrupt kills the child and does not wait for it. It may be called while another goroutine talks to the child.
func (p *Process) Interrupt() { _ = p.command.Process.Kill() } // the child may have ended

// Kill ends the child, and waits until it is gone.
func (p *Process) Kill() {
	p.Interrupt()
	_ = p.command.Wait() // the child may have been waited for
}

// Failure kills a child with which talking has failed with err, and returns an error that says how the child ended.
// purpose completes the words "the child process that".
func (p *Process) Failure(purpose string, err error) error {
	p.Kill()
	firstLine, _, _ := strings.Cut(p.stderr.kept.String(), "\n")
	return fmt.Errorf("the child process that %s has failed (%s): %w%s",
		purpose, p.command.ProcessState, err, strings.TrimSuffix("; "+firstLine, "; "))
}

// A Parent is a child's end of its connection to the coordinator.
type Parent struct {
	// Input is what the parent writes, from which Orders reads.
	Input   io.Reader
	Orders  *gob.Decoder
	Reports *gob.Encoder
}

// Serve is the main function of a child. It calls serve, and never returns. The process ends when serve fails, and when
// the parent closes standard input or dies, even in the middle of an order.
func Serve(serve func(Parent) error) {
	pending, arrived := io.Pipe()
	go func() {
		_, _ = io.Copy(arrived, os.Stdin) // any error means that the parent is gone
		os.Exit(0)
	}()
	input := bufio.NewReader(pending)
	fmt.Fprintln(os.Stderr, serve(Parent{input, gob.NewDecoder(input), gob.NewEncoder(os.Stdout)}))
	os.Exit(1)
}
